"""Chooses a registry's login among the entries of a .dockerconfigjson."""

import json
import re
from base64 import b64decode
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from keyhaul.errors import InputError
from keyhaul.source.download import basic

_DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")


class _Address(NamedTuple):
    host: str
    path: str


class DockerLogin(NamedTuple):
    header: str | None = None
    """For Authorization."""
    identity_token: str | None = None


def docker_login(config: bytes, url: str, *, by_path: bool) -> DockerLogin:
    """Flux heeds an entry's path for an artifact, but not for a chart repository."""
    wanted = _address(url)
    with suppress(ValueError, KeyError, AttributeError, TypeError):
        entries = {_scope(name): entry for name, entry in json.loads(config)["auths"].items()}
        of_host = [scope for scope in entries if _covers(scope.host, wanted.host)]
        fitting = [scope for scope in of_host if wanted.path.startswith(scope.path)]
        # A name sorts after a wildcard, and a longer path after its beginning.
        if (scope := max(fitting if fitting or by_path else of_host, default=None)) is None:
            return DockerLogin()
        return _login(entries[scope])
    raise InputError("the .dockerconfigjson of the registry's Secret is not valid")


def _login(entry: Any) -> DockerLogin:
    if token := entry.get("registrytoken"):
        if not re.fullmatch(r"[!-~]+", token := token.strip()):
            raise ValueError
        return DockerLogin(f"Bearer {token}")
    identity_token = (entry.get("identitytoken") or "").strip() or None
    if entry.get("auth"):
        return DockerLogin(basic(*b64decode(entry["auth"]).decode().split(":", 1)), identity_token)
    if identity_token and not entry.get("password"):
        return DockerLogin(None, identity_token)
    return DockerLogin(basic(entry["username"], entry["password"]), identity_token)


def _address(text: str) -> _Address:
    host, _, path = text.rpartition("://")[2].partition("/")
    return _Address(host, path)


def _scope(name: str) -> _Address:
    """Docker writes the API's version after the host, where it is no part of a repository's name."""
    address = _address(name)
    return address._replace(path=re.sub(r"^v[12](?:/|$)", "", address.path))


def _covers(pattern: str, host: str) -> bool:
    """A wildcard stands within one label, and never for the port."""
    if _short(pattern) == _short(host):
        return True
    (globs, port), (labels, host_port) = _parts(pattern), _parts(host)
    return (port, len(globs)) == (host_port, len(labels)) and all(map(fnmatchcase, labels, globs))


def _short(host: str) -> str:
    return _DOCKER_HUB[0] if host in _DOCKER_HUB else host


def _parts(host: str) -> tuple[list[str], str]:
    name, _, port = host.partition(":")
    return name.split("."), port
