"""What the tree and the engine need to know of a ResourceSet."""

from dataclasses import dataclass
from typing import NamedTuple

from keyhaul.label_selectors import Selector
from keyhaul.model import Object, ObjectId, UnitPolicy, dig

GROUP = "fluxcd.controlplane.io"


class Need(NamedTuple):
    """An entry of `dependsOn`."""

    id: ObjectId
    is_ready: bool
    """If not, the object only has to exist."""
    expression: str


@dataclass(frozen=True)
class SetPolicy(UnitPolicy):
    needs: tuple[Need, ...] = ()
    step_seconds: tuple[float, ...] = ()
    """Each step is a wave."""
    selectors: tuple[Selector, ...] = ()
    providers: frozenset[ObjectId] = frozenset()
    """Those that gave its inputs."""
    sums_secrets: bool = False
    """One of its objects has a checksum that needs a key before it is sent."""
    unsure_of: str = ""
    """A unit that has not said what it declares, and so may have a provider that a selector would find."""


def annotation(body: Object, name: str) -> str:
    return str(dig(body, "metadata", "annotations", f"{GROUP}/{name}") or "")


def is_selected(selectors: tuple[Selector, ...], body: Object) -> bool:
    labels = dig(body, "metadata", "labels")
    return any(each.matches(labels if isinstance(labels, dict) else {}) for each in selectors)
