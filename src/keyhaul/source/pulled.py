"""An OCI artifact as SOURCE."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from keyhaul.errors import InputError
from keyhaul.once import Once
from keyhaul.source.archive import ArchiveSnapshot
from keyhaul.source.chart_cache import Layer
from keyhaul.source.charts import RemoteArtifact, Server
from keyhaul.source.download import basic
from keyhaul.source.mounted import read_mounted
from keyhaul.source.pull_secret import docker_login
from keyhaul.source.signatures.signers import Signers
from keyhaul.source.snapshot import Origin, Snapshot

_ADDRESS = re.compile(
    r"(oci://[\w.-]+(?::\d+)?/[a-z0-9._/-]+?)/?(?::(\w[\w.-]*))?(?:@(sha256:[0-9a-f]{64}))?"
)
_TAG = re.compile(r"\w[\w.-]{0,127}")
_RANGE_LIKE_A_TAG = re.compile(r"v?\d+(?:\.\d+)?(?:\.[xX])+")


class PulledSnapshot(ArchiveSnapshot):
    """Its revision is the digest of its manifest."""

    def __init__(self, layer: Layer, remote: RemoteArtifact, seconds: float) -> None:
        url = remote.server.url
        super().__init__(layer, Origin(url, url, "", revision=layer.manifest, made_from=layer.made_from))
        self.remote, self._seconds = remote, seconds
        self._met: set[Signers] = set()

    def require(self, signers: Signers) -> None:
        """Raises unless one of them has signed it."""
        if signers not in self._met:
            pinned = replace(self.remote, digest=str(self.origin.revision), signers=signers)
            pinned.fetch(self._seconds, Once(), None)
            self._met.add(signers)


def address_of(source: str) -> tuple[str, str | None]:
    """The repository, and the tag or digest that follows it."""
    if not (match := _ADDRESS.fullmatch(source)):
        raise InputError("SOURCE is not of the form oci://HOST/PATH[:TAG|@DIGEST]")
    return match[1], match[3] or match[2]


def pull(
    source: str,
    ref: str | None,
    seconds: float,
    credentials: Path | None,
    previous: Snapshot | None,
    lend: Callable[[Server], Server] | None = None,
) -> PulledSnapshot:
    url, own = address_of(source)
    if own and ref and own != ref:
        raise InputError(f"SOURCE names {own}, and --ref names {ref}", hint="give only one of them")
    server, ref = _server(url, credentials), ref or own or "latest"
    if lend and not (server.login or server.identity_token):
        server = lend(server)
    remote = RemoteArtifact(server, "")
    if ref.startswith("sha256:"):
        remote = replace(remote, digest=ref)
    elif own or (_TAG.fullmatch(ref) and not _RANGE_LIKE_A_TAG.fullmatch(ref)):
        remote = replace(remote, tag=ref)
    else:
        remote = replace(remote, versions=ref)
    layer = remote.fetch(seconds, Once(), None)
    assert isinstance(layer, Layer)
    if isinstance(previous, PulledSnapshot) and (previous.version, previous.remote) == (
        layer.manifest,
        remote,
    ):
        return previous
    return PulledSnapshot(layer, remote, seconds)


def _server(url: str, credentials: Path | None) -> Server:
    """With the login in the agent's mounted Secret, or else in Docker's configuration."""

    def entry(name: str) -> bytes | None:
        return (credentials and read_mounted(credentials / name, optional=True)) or None

    login = token = None
    if config := entry(".dockerconfigjson"):
        login, token = docker_login(config, url, by_path=True)
    elif password := entry("password"):
        login = basic((entry("username") or b"").decode().strip(), password.decode().strip())
    else:
        folder = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))  # noqa: PTH111
        if os.access(folder / "config.json", os.R_OK):
            try:
                login, token = docker_login(read_mounted(folder / "config.json"), url, by_path=True)
            except InputError:  # its logins are with a credential helper, which keyhaul does not run
                login = None
    return Server(url, login, False, entry("ca.crt"), entry("tls.crt"), entry("tls.key"), token)
