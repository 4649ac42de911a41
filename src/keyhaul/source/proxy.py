"""The proxy that a source's proxySecretRef names."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

from keyhaul.errors import InputError

_PORTS = {"http": 80, "https": 443, "socks5": 1080}


@dataclass(frozen=True, repr=False)
class Proxy:
    scheme: str
    host: str
    port: int
    username: str = ""
    password: str = ""

    @classmethod
    def from_secret(cls, entries: Mapping[str, bytes]) -> "Proxy":
        """As in Flux, the entries for a login take the place of one in the address."""
        with suppress(KeyError, ValueError):
            parts = urlsplit(entries["address"].decode().strip())
            scheme, host = parts.scheme.replace("socks5h", "socks5"), parts.hostname or ""
            login = unquote(parts.username or ""), unquote(parts.password or "")
            if "username" in entries:
                username, password = (entries.get(name, b"").decode() for name in ("username", "password"))
                login = username.rstrip("\r\n"), password.rstrip("\r\n")
            usual_port = _PORTS[scheme]
            # A /, ? or # in a password ends the host early, and its beginning would be printed.
            if re.fullmatch(r"[\w.:-]+", host, re.ASCII) and "@" not in "".join(parts[2:]):
                return cls(scheme, host, parts.port or usual_port, *login)
        raise InputError(
            "the proxy's Secret has no valid address",
            hint="give it an address that starts with http://, https:// or socks5://",
        )

    def __str__(self) -> str:
        return f"{self.scheme}://{host_and_port(self.host, self.port)}"

    @property
    def with_login(self) -> str:
        """For a program's environment. With socks5h the proxy looks names up, as it does for Flux."""
        login = f"{quote(self.username, safe='')}:{quote(self.password, safe='')}@" if self.username else ""
        return f"{self.scheme.replace('socks5', 'socks5h')}://{login}{host_and_port(self.host, self.port)}"


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
