"""Chooses a registry's login among the entries of a .dockerconfigjson."""

import json
import re
from base64 import b64decode
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from keyhaul.errors import InputError
from keyhaul.source.download import basic


class _Address(NamedTuple):
    host: str
    path: str


def docker_login(config: bytes, url: str, *, by_path: bool) -> str | None:
    """An Authorization header. Flux heeds an entry's path for an artifact, but not for a chart repository."""
    wanted = _address(url)
    with suppress(ValueError, KeyError, AttributeError, TypeError):
        entries = {_scope(name): entry for name, entry in json.loads(config)["auths"].items()}
        of_host = [scope for scope in entries if _covers(scope.host, wanted.host)]
        fitting = [scope for scope in of_host if wanted.path.startswith(scope.path)]
        # A name sorts after a wildcard, and a longer path after its beginning.
        if (scope := max(fitting if fitting or by_path else of_host, default=None)) is None:
            return None
        if (entry := entries[scope]).get("auth"):
            return basic(*b64decode(entry["auth"]).decode().split(":", 1))
        return basic(entry["username"], entry["password"])
    raise InputError("the .dockerconfigjson of the registry's Secret is not valid")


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
    return host.removeprefix("index.").removeprefix("registry-1.")


def _parts(host: str) -> tuple[list[str], str]:
    name, _, port = host.partition(":")
    return name.split("."), port
