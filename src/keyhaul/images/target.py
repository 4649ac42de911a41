"""Where an automation's commits go."""

from dataclasses import dataclass

from keyhaul.source.login import Login


@dataclass(frozen=True, repr=False)
class Target:
    url: str | None = None
    """None for the synced repository, with the agent's own login."""
    login: Login | None = None
    branch: str = ""
    """The one that is read. Empty for the synced one, or another repository's default."""
    push_branch: str = ""
    """Empty to push to `branch`. With {{ in it, it is a template, and each Draft names the branch."""
    refspec: str = ""
    options: tuple[tuple[str, str], ...] = ()
    author: tuple[str, str] | None = None
    """Name and address. None for the operator's."""
    signing_key: bytes = b""
    """OpenPGP or SSH. Without one, the operator's signs in the synced repository."""
    passphrase: bytes = b""
    is_tenants: bool = False
    """It gets `login` alone: no credential or signing key of the agent's, on any server."""
