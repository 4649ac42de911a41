"""What only an Application says about its retries and deletions. The engine imports it, so it stays light."""

from dataclasses import dataclass

from keyhaul.model import UnitPolicy


@dataclass(frozen=True)
class ApplicationPolicy(UnitPolicy):
    backoff: tuple[float, float, int] | None = None
    """The first and the longest wait in seconds, and the factor. None if it declares no retry."""
    confirms_prune: bool = False
    """Although `prunes` is off, an object that has left it goes once that is confirmed."""
    confirms_removal: bool = False
    """The same for `prunes_when_removed`."""
    prune_propagation: str = ""
    """As the API server spells it. Empty for keyhaul's own choice."""
    removal_propagation: str = ""
