"""What the operator says about other clusters: which are supplied, and where keyhaul's identity may go."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

CLOUDS = ("aws", "gcp", "azure")
# Stricter than any URL parser, so that no two of them can read another host from it.
_SERVER = re.compile(
    r"(?:(https?)://)?([\w*-]+(?:\.[\w*-]+)*\.?|\[[0-9a-f:.]+\])(?::(\d{1,5}))?((?:/[\w~:@=+,.-]+)*)/*",
    re.ASCII | re.IGNORECASE,
)
# It can be no option, path or address, and the `aws` program reads a file for `file://`.
_ANY_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]*"


def plain_server(text: str, *, is_pattern: bool = False) -> str | None:
    """The one spelling of an API server's address. None if it is not valid."""
    match = _SERVER.fullmatch(text.strip()) if len(text) < 2048 else None
    if not match or ("*" in text and not is_pattern):
        return None
    scheme, host, path = (match[1] or "https").lower(), match[2].lower(), match[4]
    usual = 443 if scheme == "https" else 80
    port = int(match[3] or usual)
    if not 0 < port < 2**16 or {".", ".."} & set(path.split("/")):
        return None
    return f"{scheme}://{host}{'' if port == usual else f':{port}'}{path}"


def is_for_flux(name: str) -> bool:
    """Of the name of a supplied cluster. Any but NAMESPACE/NAME is Argo CD's."""
    return name.count("/") == 1 and ":" not in name


@dataclass(frozen=True)
class SuppliedCluster:
    kubeconfig: Path
    context: str | None = None
    server: str = ""
    """As the file had it when keyhaul started. An Application may name the cluster by it."""


@dataclass(frozen=True)
class LoginGrant:
    """Lets a repository have keyhaul log in at some servers, as itself."""

    servers: str
    cloud: str = ""
    words: tuple[str, ...] = ()
    """A plugin's command and arguments."""
    env: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of_cloud(cls, text: str) -> "LoginGrant":
        """From SERVER=CLOUD. Raises ValueError, with words for the user."""
        servers, _, cloud = text.partition("=")
        if cloud not in CLOUDS:
            raise ValueError("write SERVER=aws, SERVER=gcp or SERVER=azure")
        return cls(_servers(servers), cloud)

    @classmethod
    def of_plugin(cls, text: str) -> "LoginGrant":
        """From SERVER=[NAME=VALUE]... COMMAND [ARGUMENT]..."""
        servers, _, line = text.partition("=")
        words, env = shlex.split(line), {}
        while words and (variable := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0], re.DOTALL)):
            env[variable[1]] = variable[2]
            del words[0]
        if not words or "*" in words[0] or ("/" in words[0] and not words[0].startswith("/")):
            raise ValueError("write 'SERVER=COMMAND ARGUMENT...', with a program's name or its absolute path")
        return cls(_servers(servers), "", tuple(words), tuple(env.items()))

    def covers(self, server: str) -> bool:
        return _fits(self.servers, server, "[a-z0-9-]+")

    def allows(self, words: list[str], env: dict[str, str]) -> bool:
        if len(words) != len(self.words) or env.keys() != dict(self.env).keys():
            return False
        pairs = [*zip(self.words, words, strict=True), *((value, env[name]) for name, value in self.env)]
        return all(_fits(pattern, word, _ANY_NAME) for pattern, word in pairs)


def _fits(pattern: str, text: str, star: str) -> bool:
    if "*" in pattern and len(text) > len(pattern) + 256:  # several stars would take long over it
        return False
    return re.fullmatch(star.join(map(re.escape, pattern.split("*"))), text) is not None


def _servers(text: str) -> str:
    servers = plain_server(text, is_pattern=True)
    if not servers or not servers.startswith("https://"):
        raise ValueError("write the server as https://HOST[:PORT]")
    if "*" in servers and not re.search(r"\*[^/*]*\.[\w-]+\.[a-z][\w-]*\.?(?::\d+)?(?:/[^*]*)?$", servers):
        raise ValueError("a * must be followed by a domain, as in https://*.k8s.example.com")
    return servers


@dataclass(frozen=True)
class ClusterRules:
    grants: tuple[LoginGrant, ...] = ()
    tenants: tuple[str, ...] = ()
    """The namespaces of those who may use the grants and the supplied clusters."""
    allows_insecure_tls: bool = False
