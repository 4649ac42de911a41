"""A server and a login, as a Secret gives them. Only what is named here can reach `kube`.

No error quotes a value, since even the server's address is a part of a Secret.
"""

import base64
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from keyhaul.build.fleet import plain_server
from keyhaul.errors import InputError, SetupError
from keyhaul.model import Object

SUPPLY_IT = "supply the cluster yourself with --remote-cluster"


class ClusterLoginError(InputError):
    code = "cluster-login"


@dataclass(frozen=True, repr=False)
class Plugin:
    words: list[str]
    env: dict[str, str] = field(default_factory=dict)
    api_version: str = ""
    wants_cluster_info: bool = False
    has_config: bool = False


@dataclass(frozen=True, repr=False)
class Cloud:
    provider: str
    wishes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Login:
    server: str
    authority: bytes = b""
    server_name: str = ""
    is_insecure: bool = False
    proxy: str = ""
    token: str = ""
    username: str = ""
    password: str = ""
    certificate: bytes = b""
    key: bytes = b""
    own: Plugin | Cloud | None = None
    """It asks for keyhaul's own identity."""

    def __post_init__(self) -> None:
        if bool(self.certificate) != bool(self.key):
            raise ClusterLoginError("it has only one of a client certificate and its key")
        if self.token and self.username:
            raise ClusterLoginError("it has both a token and a user name", hint="remove one of them")
        if not (self.token.isascii() and self.token.isprintable()):
            raise ClusterLoginError("its token holds a line break, or a character that no token has")
        if not re.fullmatch(r"[\w.:-]{0,253}", self.server_name, re.ASCII):
            raise ClusterLoginError("its TLS server name is not a host's name")
        if self.proxy and not _is_proxy(self.proxy):
            raise ClusterLoginError("its proxy is not http://, https:// or socks5:// with a host and a port")
        if self.authority or self.key:
            self._check_certificates()

    def _check_certificates(self) -> None:
        from keyhaul.programs.tls import tls_context

        try:
            tls_context(self.authority, self.certificate, self.key, verify=bool(self.authority))
        except SetupError:
            raise ClusterLoginError(
                "a certificate or key in it cannot be used",
                hint="each must be PEM, and the key must be that of the certificate, with no passphrase",
            ) from None

    def cluster(self) -> Object:
        fields = {
            "server": self.server,
            "certificate-authority-data": encoded(self.authority),
            "tls-server-name": self.server_name,
            "insecure-skip-tls-verify": self.is_insecure,
            "proxy-url": self.proxy,
        }
        return {name: value for name, value in fields.items() if value}

    def user(self) -> Object:
        fields = {
            "token": self.token,
            "username": self.username,
            "password": self.password,
            "client-certificate-data": encoded(self.certificate),
            "client-key-data": encoded(self.key),
        }
        return {name: value for name, value in fields.items() if value}


def secrets_of(cluster: Object, user: Object) -> list[str]:
    """Each as a server or a proxy could echo it."""
    found = [str(user.get(name) or "") for name in ("token", "password", "client-key-data")]
    if user.get("username"):
        found.append(f"{user['username']}:{user.get('password', '')}")
    proxy = urlsplit(str(cluster.get("proxy-url") or ""))
    if proxy.password:
        found += [proxy.password, unquote(proxy.password), unquote(f"{proxy.username}:{proxy.password}")]
    return [each for each in found if each]


def encoded(pem: bytes) -> str:
    """The same, however its lines end."""
    return base64.b64encode(pem.replace(b"\r\n", b"\n").strip() + b"\n").decode() if pem else ""


def _is_proxy(text: str) -> bool:
    try:
        proxy = urlsplit(text)
        is_known = proxy.scheme in ("http", "https") or (proxy.scheme == "socks5" and bool(proxy.port))
        return is_known and bool(proxy.hostname) and proxy.port != 0 and text.isprintable()
    except ValueError:
        return False


class Fields:
    """One map of a kubeconfig or of Argo CD's JSON. What is absent or null is empty."""

    def __init__(self, written: Any, what: str, *, in_any_case: bool = False) -> None:
        if not isinstance(written, dict | None):
            raise ClusterLoginError(f"{what} is not a map")
        self._in_any_case = in_any_case
        self._written = {self._key(key): each for key, each in (written or {}).items() if each is not None}

    def _key(self, name: str) -> str:
        return name.casefold() if self._in_any_case else name

    def get(self, name: str) -> Any:
        return self._written.get(self._key(name))

    def _typed(self, name: str, kind: type, what: str) -> Any:
        if not isinstance(value := self.get(name), kind | None):
            raise ClusterLoginError(f"its {name} is not {what}")
        return value or kind()

    def text(self, name: str) -> str:
        value: str = self._typed(name, str, "text")
        if re.search("[\0\ud800-\udfff]", value):
            raise ClusterLoginError(f"its {name} is not text")
        return value

    def flag(self, name: str) -> bool:
        return bool(self._typed(name, bool, "true or false, without quotes"))

    def items(self, name: str) -> list[Any]:
        return list(self._typed(name, list, "a list"))

    def texts(self, name: str) -> list[str]:
        return [Fields({name: each}, name).text(name) for each in self.items(name)]

    def part(self, name: str) -> "Fields":
        return Fields(self.get(name), f"its {name}", in_any_case=self._in_any_case)

    def data(self, name: str) -> bytes:
        try:
            return base64.b64decode("".join(self.text(name).split()), validate=True)
        except ValueError:
            raise ClusterLoginError(f"its {name} is not base64") from None

    def server(self, name: str) -> str:
        if not self.text(name).strip():
            raise ClusterLoginError(f"it has no {name}")
        if not (server := plain_server(self.text(name))):
            raise ClusterLoginError(
                f"its {name} is not a valid address",
                hint="write it as https://HOST[:PORT][/PATH], with no login, query or socket",
            )
        return server
