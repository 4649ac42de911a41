"""Whether a plugin's rule claims a folder, where that can be told without running a command."""

import posixpath
import re
import shlex

from keyhaul.build.place import Place
from keyhaul.dialects.argo.paths import glob, walk
from keyhaul.dialects.argo.plugins.definitions import Discover
from keyhaul.source.snapshot import Kind

_WILDCARD = re.compile(r"[*?\[{]")
_FIND_BY_NAME = re.compile(
    r"find \./?(?: -maxdepth (?P<depth>[1-9][0-9]?))?(?P<files> -type f)? -(?P<any_case>i)?name "
    r"""(?:'(?P<single>[-\w.*?]+)'|"(?P<double>[-\w.*?]+)"|(?P<bare>[-\w.]+))"""
)


def claims(rule: Discover, folder: Place) -> bool | None:
    """None if only its command can tell."""
    if rule.file_name or rule.find.glob:
        return _has_match(folder, rule.file_name or rule.find.glob, is_deep=not rule.file_name)
    if not (find := _FIND_BY_NAME.fullmatch(rule.find.script or shlex.join(rule.find.words))):
        return None
    fold = str.lower if find["any_case"] else str
    matches = glob(fold(find["single"] or find["double"] or find["bare"]), "none")
    entries = walk(folder, lambda path: not find["depth"] or path.count("/") + 1 < int(find["depth"]))
    return any(
        matches(fold(posixpath.basename(path))) and (kind is Kind.FILE or not find["files"])
        for path, kind in entries
    )


def _has_match(folder: Place, pattern: str, *, is_deep: bool) -> bool:
    pattern = posixpath.normpath(pattern.lstrip("/"))
    if not (wildcard := _WILDCARD.search(pattern)):
        return folder.follow(pattern).kind is not None
    fixed = pattern[: pattern.rfind("/", 0, wildcard.start()) + 1]
    folder, pattern = folder.follow(fixed), pattern.removeprefix(fixed)
    matches = glob(pattern, "**" if is_deep else "none", braces=is_deep)
    entries = walk(folder, lambda path: (is_deep and "**" in pattern) or path.count("/") < pattern.count("/"))
    return folder.kind is Kind.FOLDER and any(matches(path) for path, _ in entries)
