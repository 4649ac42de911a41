"""Looks for a lockdown in the text of a unit that cannot be built. It reads no YAML, and uses no key."""

import posixpath
import re
from contextlib import suppress

from keyhaul.errors import KeyhaulError
from keyhaul.source.snapshot import Kind, Snapshot, join

_SIGNS = {
    "default_account": rb"--default-service-account(?:=|[\"']?\s*(?:,|$))|multitenant[\"']?: *[\"']?true"
    rb"|multitenancy:\s*\{?(?:\s*(?:defaultServiceAccount|privileged):.*)*\s*enabled: *true",
    "no_cross_namespace_refs": rb"--no-cross-namespace-refs(?:=[tT1]|\\?[\"']|\s*(?:[,}\]]|$))",
    "no_remote_bases": rb"--no-remote-bases(?:=[tT1]|\\?[\"']|\s*(?:[,}\]]|$))",
    "operator": rb"flux-operator",
    "operators_account": rb"--default-service-account|DEFAULT_SERVICE_ACCOUNT"
    rb"|multitenancy[\"']?:(?:(?!enabled[\"']?:)[\s\S]){0,500}enabled[\"']?: *+(?!false)",
}
OF_SET_ACCOUNT = frozenset(["operator", "operators_account"])
"""Together, they may set the Flux Operator's default account."""
_HINTS = (b"--", b"multitenan", b"flux-operator", b"DEFAULT_SERVICE_ACCOUNT")
_COMMENT = re.compile(rb"(?m)(?:^|[ \t])#.*")
_UPWARDS = re.compile(rb"(?<![\w./-])\.\./[\w./-]*")
_FROM_ROOT = re.compile(rb"""\bpath["']?: *["']?([\w./-]+)""")


def signs_in(snapshot: Snapshot, start: str) -> frozenset[str]:
    """The fields of `Rules` that may be set below this folder, or where its files lead."""
    found, seen, due = set[str](), set[str](), [start]
    while due:
        with suppress(KeyhaulError):
            path = snapshot.resolve(posixpath.normpath(due.pop()).lstrip("/"))
            if path in seen:
                continue
            seen.add(path)
            if (kind := snapshot.kind(path)) is Kind.FOLDER:
                due += [join(path, name) for name in snapshot.listing(path) if name != ".git"]
            elif kind is Kind.FILE and path.endswith((".yaml", ".yml", ".json", "Kustomization")):
                text = snapshot.content(path)
                found |= _signs_of(text)
                due += [join(posixpath.dirname(path), each.decode()) for each in _UPWARDS.findall(text)]
                due += _paths_in(text)
    return frozenset(found)


def signs_in_templates(snapshot: Snapshot, text: bytes) -> frozenset[str]:
    """The same for a ResourceSet, which has no folder."""
    return _signs_of(text).union(*(signs_in(snapshot, path) for path in set(_paths_in(text))))


def _signs_of(text: bytes) -> frozenset[str]:
    if not any(each in text for each in _HINTS):
        return frozenset()
    bare = _COMMENT.sub(b"", text)
    return frozenset(name for name, sign in _SIGNS.items() if re.search(sign, bare, re.MULTILINE))


def _paths_in(text: bytes) -> list[str]:
    if b"sourceRef" not in text and b"repoURL" not in text:
        return []
    return [each.decode() for each in _FROM_ROOT.findall(text) if each.strip(b"./")]
