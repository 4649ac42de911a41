"""The chart's values: those that are installed, then the user's own, then the command's options."""

import posixpath
import re
from copy import deepcopy
from functools import reduce
from pathlib import Path
from typing import Any

from keyhaul.errors import InputError, SetupError, located
from keyhaul.install import known_hosts
from keyhaul.install.files import read_given
from keyhaul.install.request import Request
from keyhaul.model import Object, dig
from keyhaul.source.open import is_artifact
from keyhaul.source.url import GitUrl, looks_like_url
from keyhaul.yamlio.objects import find_leaf, load_yaml

_IMAGE = re.compile(
    r"(?P<repository>(?:[\w.-]+(?::\d+)?/)?[a-z0-9][a-z0-9._/-]*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)
_PRIVATE_KEY = re.compile(r"(?i)AGE-(?:SECRET-KEY|PLUGIN)-\w|-----BEGIN [A-Z ]*PRIVATE KEY")


def from_file(path: Path) -> Object:
    data = read_given(path)
    with located(str(path)):
        match load_yaml(data):
            case []:
                return {}
            case [dict() as values]:
                return values
        raise InputError("chart values must be one YAML mapping")


def from_setting(text: str) -> Object:
    """From `a.b=YAML`. A backslash keeps a dot inside a key."""
    path, has_value, written = text.partition("=")
    keys = [key.replace("\\.", ".") for key in re.split(r"(?<!\\)\.", path)]
    if not (has_value and all(keys)):
        raise InputError("--chart-set takes KEY=VALUE, such as serviceMonitor.enabled=true")
    with located(f"--chart-set {path}"):
        value: Any = next(iter(load_yaml(written.encode(errors="surrogateescape"))), None) if written else ""
    for key in reversed(keys[1:]):
        value = {key: value}
    return {keys[0]: value}


def git_url(source: str) -> GitUrl | None:
    """None for an OCI artifact."""
    if is_artifact(source):
        if re.match("oci://[^/]*@", source):
            raise InputError("the address holds a login, which would be in the Deployment for all to read")
        return None
    if not looks_like_url(source):
        raise InputError(
            "the agent runs in a pod, so SOURCE must be a URL and not a folder",
            hint="`git remote get-url origin` prints that of a clone",
        )
    url = GitUrl(source)
    if url.password:
        raise InputError(
            "the URL holds a password, which would be in the Deployment for all to read",
            hint="leave it out, and pass --git-token-file",
        )
    return url


def chosen(request: Request, installed: Object) -> Object:
    url = git_url(request.source)
    git = {"url": str(url or request.source), "ref": request.ref, "paths": list(request.paths) or None}
    if request.token_file or request.authority_file:
        if not url or url.scheme not in ("http", "https"):
            raise InputError("--git-token-file and --git-ca-file are for an HTTPS address, and this is none")
        git["credentialsSecret"] = request.git_secret
    options = {
        "image": _image(request.image),
        "git": _given(git),
        "name": request.name.name,
        "prune": request.prune,
        "defaultNamespace": request.default_namespace,
    }
    layers = (_still_valid(installed, request, url), *request.chart_values, _given(options))
    values = reduce(_merged, layers)
    _check_public(values)
    _check_paths(dig(values, "git", "paths"))

    named = values.get("keySecrets") or []
    if isinstance(named, list) and request.key_secret not in named:  # the chart's schema refuses any other
        values["keySecrets"] = [*named, request.key_secret]
    if url:
        _complete_login(values, request, url)
    return values


def _given(options: Object) -> Object:
    return {key: value for key, value in options.items() if value is not None}


def _merged(below: Object, above: Object) -> Object:
    """As helm merges: mappings key by key, and anything else whole."""
    result = deepcopy(below)
    for key, value in above.items():
        is_nested = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = _merged(result[key], value) if is_nested else deepcopy(value)
    return result


def _image(text: str) -> Object:
    parts = _IMAGE.fullmatch(text)
    if not parts or not (parts["tag"] or parts["digest"]):
        raise InputError("--image takes NAME:TAG or NAME@sha256:DIGEST")
    return parts.groupdict("")


def _still_valid(installed: Object, request: Request, url: GitUrl | None) -> Object:
    """Credentials go only to the server that they were given for."""
    if not (before := dig(installed, "git", "url")):
        return installed
    old = git_url(before)
    if (old.identity if old else before) != (url.identity if url else request.source):
        raise SetupError(
            f"the agent of the sync {request.name} follows another repository",
            details=[f"it has\t{before}", f"this is\t{url or request.source}"],
            hint="check --context, give this repository its own --name, or start afresh with --reset-values",
        )
    if old and url and old.server != url.server:
        return _merged(installed, {"git": {"credentialsSecret": "", "knownHosts": ""}})
    return installed


def _complete_login(values: Object, request: Request, url: GitUrl) -> None:
    git = values["git"]
    if url.scheme == "file" and not values.get("extraVolumes"):
        raise InputError(
            "the agent runs in a pod, which cannot read this machine's files: give a server's URL"
        )
    if (url.username or request.username) and not git.get("credentialsSecret"):
        raise InputError("a user name needs a password or token", hint="pass --git-token-file")
    if request.known_hosts:
        git["knownHosts"] = known_hosts.from_file(request.known_hosts, url)
        _check_public(values)
    elif url.scheme == "ssh" and not (git.get("knownHosts") or git.get("credentialsSecret")):
        git["knownHosts"] = known_hosts.trusted_here(url)


def _check_paths(paths: object) -> None:
    for path in map(str, paths if isinstance(paths, list) else ()):
        if posixpath.normpath(path).partition("/")[0] in ("", ".."):
            raise InputError(
                "this path leads outside the repository",
                file=path,
                hint="give --path from the repository's root, as in clusters/production",
            )


def _check_public(values: Object) -> None:
    if (path := find_leaf(values, lambda leaf: _PRIVATE_KEY.search(str(leaf)))) is not None:
        raise InputError(
            "this chart value holds a private key, and values are not secret",
            key_path=path,
            hint="pass decryption keys with --keys, and name a Secret for any other",
        )
