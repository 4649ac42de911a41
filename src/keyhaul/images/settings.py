"""What the operator says of image automation."""

from dataclasses import dataclass
from pathlib import Path

from keyhaul.images.fluxd_settings import FluxdImages


@dataclass(frozen=True)
class ImageSettings:
    is_enabled: bool = True
    is_readonly: bool = False
    """Scans go on, and nothing is pushed."""
    user: str = "keyhaul"
    email: str = "keyhaul@localhost"
    """With `user`, the author of a commit whose automation names none."""
    signing_key: Path | None = None
    """An OpenPGP or SSH private key."""
    passphrase: Path | None = None
    signing_key_id: str = ""
    """fluxd's way to name one: among the keys of `keyring`, or else the user's."""
    keyring: tuple[Path, ...] = ()
    git_seconds: float = 120.0
    fluxd: FluxdImages | None = None
    """Without it, Flux v1's annotations do not count."""
