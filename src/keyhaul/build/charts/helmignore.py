"""A chart's .helmignore, read as helm reads it. It looks like a .gitignore, and is none."""

import re
from typing import NamedTuple

from keyhaul.errors import InputError

HELMIGNORE = ".helmignore"
_CHARACTER = r"(?:\\.|[^\\\]-])"
_RANGE = re.compile(rf"({_CHARACTER})(?:-({_CHARACTER}))?")
_TOKEN = re.compile(rf"\[(\^?+)((?>{_CHARACTER}(?:-{_CHARACTER})?)++)\]|\\.|[^\[\\]")


class _Rule(NamedTuple):
    pattern: re.Pattern[str]
    is_for_paths: bool
    is_for_folders: bool
    is_negated: bool


class IgnoreRules:
    def __init__(self, data: bytes) -> None:
        lines = (line.strip() for line in data.decode("utf-8-sig", "surrogateescape").split("\n"))
        self._rules = [_rule(line) for line in lines if line and not line.startswith("#")]

    def ignores(self, path: str, is_folder: bool) -> bool:
        """A rule with `!` brings nothing back: it ignores all that it does not match."""
        name = path.rpartition("/")[2]
        for rule in self._rules:
            fits = is_folder or not rule.is_for_folders
            if bool(fits and rule.pattern.fullmatch(path if rule.is_for_paths else name)) != rule.is_negated:
                return True
        return False


def for_staging(members: dict[str, bytes]) -> dict[str, bytes]:
    """helm gets each chart as a folder, and must not ignore what came from an archive or a dependency.

    The file stays if it does no harm, since templates can read it.
    """
    if HELMIGNORE not in members:
        return members
    folders = {name[: slash.start()] for name in members for slash in re.finditer("/", name)}
    try:
        rules = IgnoreRules(members[HELMIGNORE])
        if not any(rules.ignores(path, path in folders) for path in (*folders, *members)):
            return members
    except InputError:
        pass  # helm does not read that of an archive
    return {name: data for name, data in members.items() if name != HELMIGNORE}


def _rule(line: str) -> _Rule:
    if "**" in line:
        raise InputError("helm does not support ** in a .helmignore", hint="use * for each folder")
    glob = line.removeprefix("!").removesuffix("/")
    return _Rule(_compiled(glob.removeprefix("/")), "/" in glob, line.endswith("/"), line.startswith("!"))


def _compiled(glob: str) -> re.Pattern[str]:
    """Go's filepath.Match."""
    chunks, position = [""], 0
    while position < len(glob):
        if not (token := _TOKEN.match(glob, position)):
            raise InputError("a pattern of the .helmignore is not valid", hint="check each [ and \\ in it")
        position = token.end()
        if token[0] == "*":
            chunks.append("")
        elif token[2]:
            ends = [(low[-1], (high or low)[-1]) for low, high in _RANGE.findall(token[2])]
            ranges = "".join(f"{re.escape(low)}-{re.escape(high)}" for low, high in ends if low <= high)
            chunks[-1] += f"[{token[1]}{ranges}]" if ranges else "." if token[1] else "(?!)"
        else:
            chunks[-1] += "[^/]" if token[0] == "?" else re.escape(token[0][-1])
    # Each star but the last takes its first match for good, so that many of them cost no more time.
    middle = "".join(f"(?>[^/]*?{each})" for each in chunks[1:-1])
    return re.compile(chunks[0] + middle + (f"[^/]*{chunks[-1]}" if chunks[1:] else ""), re.DOTALL)
