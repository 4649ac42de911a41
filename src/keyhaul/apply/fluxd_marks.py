"""The label by which fluxd knew its objects. It is a digest, so every byte must be spelled as fluxd did."""

import base64
import hashlib
import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from urllib.parse import quote, unquote

from keyhaul.model import Object, ObjectId, dig
from keyhaul.source.url import looks_like_url
from keyhaul.state.settings import Fluxd

MARK = "fluxcd.io/sync-gc-mark"
CHECKSUM = "fluxcd.io/sync-checksum"

_STANDARD = re.compile(r"([A-Za-z+]+)://(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(.*)", re.DOTALL)
_SCP_STYLE = re.compile(r"(?:([-\w.~]+)@)?([-\w.]+):([-\w./]+)\??(.*)", re.ASCII)
_WELL_ENCODED = re.compile(r"[-\w.~!$&'()*+,;=:@\[\]%/]*", re.ASCII)


def possible_fluxd(source: str, ref: str | None, paths: Sequence[str]) -> Fluxd | None:
    """One that had this very URL, branch and paths."""
    return Fluxd(sync_set(source, ref or "master", paths)) if looks_like_url(source) else None


def sync_set(url: str, branch: str, paths: Sequence[str]) -> str:
    return _digest(safe_url(url) + branch + "".join(paths))


def safe_url(url: str) -> str:
    """As Go prints it once the git-urls library has parsed it and the password is dropped."""
    if standard := _STANDARD.fullmatch(url):
        scheme, login, host, path, rest = standard.groups()
        user = "" if login is None else quote(unquote(login.partition(":")[0]), safe="$&+,;=") + "@"
        path = path if _WELL_ENCODED.fullmatch(path) else _escaped(unquote(path))
        return f"{scheme.lower()}://{user}{host}{path}{rest}"
    if scp := _SCP_STYLE.fullmatch(url):
        user, host, path, query = scp.groups()
        login = f"{user}@" if user else ""
        return f"ssh://{login}{host}/{path.removeprefix('/')}{'?' + query if query else ''}"
    return "file://" + _escaped(url)


def mark_for(sync_set: str, object_id: ObjectId) -> str:
    flux_id = f"{object_id.namespace or '<cluster>'}:{object_id.kind.lower()}/{object_id.name}"
    return "sha256." + _digest(sync_set + flux_id)


def is_marked_by(fluxd: Fluxd | None, object_id: ObjectId, live: Object | None) -> bool:
    mark = dig(live, "metadata", "labels", MARK)
    return bool(fluxd and mark and mark == mark_for(fluxd.sync_set, object_id))


def is_excluded(fluxd: Fluxd | None, api_version: str, kind: str) -> bool:
    names = (f"{api_version}/", f"{api_version}/{kind}")
    return bool(fluxd and any(fnmatchcase(name, each) for name in names for each in fluxd.excluded_kinds))


def _escaped(path: str) -> str:
    return quote(os.fsencode(path), safe="$&+,/:;=@")


def _digest(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(text)).digest()).decode().rstrip("=")
