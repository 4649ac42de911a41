"""kustomize's notation for a folder of another Git repository."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs

_SERVER = re.compile(
    r"(?:https?|ssh)://[^/]+/|file://|(?:[a-z][a-z0-9-]*@[^:/]+|github\.com)[:/]", re.IGNORECASE
)
_GITHUB_WITH_COLON = re.compile(r"^((?:https?|ssh)://(?:[^/@]+@)?github\.com):(?!\d+/)", re.IGNORECASE)
# In the order in which kustomize tries them; the last is ORGANISATION/REPOSITORY.
_SPLITS = (
    r"(.*?_git/[^/]*)/?(.*)",
    r"(.*?)//(.*)",
    r"(.*?\.git)(?:/(.*))?",
    r"([^/]+/[^/]+)/?(.*)",
    r"(.+)()",
)


@dataclass(frozen=True)
class RemoteBase:
    url: str
    folder: str
    ref: str | None


def is_web_address(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def is_web_file(text: str) -> bool:
    return is_web_address(text) and text.partition("?")[0].lower().endswith((".yaml", ".yml", ".json"))


def is_plainly_git(text: str) -> bool:
    return not is_web_address(text) or bool(re.search(r"[?&](?:ref|version)=|\.git\b|/_git/|[^:]//", text))


def parse_remote_base(text: str) -> RemoteBase | None:
    address, _, query = _GITHUB_WITH_COLON.sub(r"\1/", text.removeprefix("git::")).partition("?")
    if not (server := _SERVER.match(address)):
        return None
    split = next(filter(None, (re.fullmatch(each, address[server.end() :]) for each in _SPLITS)), None)
    if split is None:
        return None
    prefix = server[0]
    if "://" not in prefix:
        prefix = f"{prefix[:-1]}:" if "@" in prefix else "https://github.com/"
    options = parse_qs(query)
    ref = options.get("ref") or options.get("version")
    return RemoteBase(prefix + split[1], (split[2] or "").strip("/"), ref[0] if ref else None)
