"""All that the agent is started with."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from keyhaul.build.context import RenderSettings
from keyhaul.images.settings import ImageSettings
from keyhaul.secrets.keys.keyring import ATTEMPT_SECONDS
from keyhaul.state.settings import SignatureSettings, SyncName, SyncSettings


class ListenAddress(NamedTuple):
    host: str
    """Empty for every interface."""
    port: int


LOOPBACK = ListenAddress("127.0.0.1", 3030)


@dataclass(frozen=True)
class WebSettings:
    listen: ListenAddress = LOOPBACK
    """Serves the page, and each of the others that has no address of its own."""
    metrics: ListenAddress | None = None
    webhooks: ListenAddress | None = None
    webhook_secret: Path | None = None


@dataclass(frozen=True)
class IdentitySettings:
    """Where the SSH deploy key is kept."""

    secret_name: str
    secret_namespace: str
    data_key: str = "identity"
    mount: Path | None = None
    """A folder in which the key may be mounted, under `data_key`."""
    known_hosts: Path | None = None
    credentials: Path | None = None
    """A mounted Secret with Flux's entries. Its `identity` takes the place of the deploy key."""

    @property
    def secret(self) -> str:
        return f"{self.secret_namespace}/{self.secret_name}"


def deploy_key_secret(name: SyncName) -> str:
    """Unless another is named."""
    return f"{name.object_name}.identity"


@dataclass(frozen=True)
class MarkerSettings:
    """How fluxd showed its progress: a tag in Git, or an annotation on the deploy key's Secret."""

    state: Literal["git", "secret"]
    tag: str
    user: str
    email: str


@dataclass(frozen=True)
class NotifySettings:
    """Each file holds a URL, which is a secret."""

    webhook: Path | None = None
    slack: Path | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class AgentSettings:
    source: str
    ref: str | None
    ref_means_branch: bool = False
    paths: tuple[str, ...]
    keys: tuple[Path, ...] = ()
    key_seconds: float = ATTEMPT_SECONDS
    ignore_mac: bool = False
    follows: bool = True
    render: RenderSettings
    sync: SyncSettings
    kubeconfig: Path | None = None
    context: str | None = None
    poll_seconds: float = 60
    interval_seconds: float = 300
    identity: IdentitySettings
    signatures: SignatureSettings = field(default_factory=SignatureSettings)
    marker: MarkerSettings | None = None
    images: ImageSettings = field(default_factory=ImageSettings)
    web: WebSettings = WebSettings()
    notify: NotifySettings = NotifySettings()
    log_format: Literal["fmt", "json"] = "fmt"
    verbose: bool = False
    ignored_flags: tuple[str, ...] = ()
    """Those of fluxd that were given and have no effect."""
