"""What the user asks to have installed, and the names that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from keyhaul.model import Object
from keyhaul.state.settings import SyncName


@dataclass(frozen=True)
class Request:
    """What is None or empty stays as it is installed."""

    source: str
    image: str
    name: SyncName
    ref: str | None = None
    paths: tuple[str, ...] = ()
    prune: bool | None = None
    default_namespace: str | None = None
    known_hosts: Path | None = None
    keys: tuple[Path, ...] = ()
    recipients: tuple[str, ...] = ()
    """The public halves of the age keys to take from `keys`."""
    token_file: Path | None = None
    username: str | None = None
    authority_file: Path | None = None
    chart_values: tuple[Object, ...] = field(default=(), repr=False)
    reset_values: bool = False
    no_check: bool = False
    check_arguments: Callable[[list[str]], None] = lambda _: None
    """Raises if `keyhaul run` would refuse them."""

    @property
    def namespace(self) -> str:
        return self.name.state_namespace

    @property
    def release(self) -> str:
        """The chart names the Deployment and its companions so."""
        return "keyhaul" if self.name.name == "default" else self.name.object_name

    @property
    def key_secret(self) -> str:
        return f"{self.name.object_name}.keys"

    @property
    def git_secret(self) -> str:
        return f"{self.name.object_name}.git"
