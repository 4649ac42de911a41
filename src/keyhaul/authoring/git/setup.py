"""Gives a clone the diff and merge drivers, and .gitattributes the patterns that select them."""

import os
import re
import shlex
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from keyhaul.authoring.git.clone import DRIVER, git, mask_key
from keyhaul.authoring.on_disk import read_regular
from keyhaul.authoring.opened_file import parse_encrypted
from keyhaul.errors import InputError, KeyhaulError, SetupError
from keyhaul.secrets.sops.creation_rules import CONFIG_NAME, Config, read_config
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.secrets.sops.selection import matches

_ATTRIBUTES = f" diff={DRIVER} merge={DRIVER}"
_SUFFIXES = ("yaml", "yml", "json", "env", "ini")


@dataclass
class Setup:
    added: list[str]
    """The patterns that are new in .gitattributes."""
    encrypted: int
    warnings: list[KeyhaulError]


def set_up(folder: Path) -> Setup:
    try:
        top = Path(git("rev-parse", "--show-toplevel", cwd=folder))
    except SetupError as error:
        error.hint = error.hint or "run this in the work tree of a Git repository"
        raise
    listed = git("ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=top).split("\0")
    names = [
        name for name in dict.fromkeys(listed) if (top / name).is_file() and not (top / name).is_symlink()
    ]
    configs = [read_config(top / name) for name in names if PurePosixPath(name).name == CONFIG_NAME]
    encrypted = [name for name in names if _is_encrypted(top / name)]
    patterns = {_pattern_of(name) for name in encrypted}
    for config in configs:
        patterns |= _patterns_for(config, top, names)
    added = _add_attributes(top / ".gitattributes", sorted(patterns))
    for setting, value in _settings().items():
        git("config", "--local", "--replace-all", setting, value, cwd=top)
    mask_key(top)
    return Setup(added, len(encrypted), _overridden(top, encrypted))


def _settings() -> dict[str, str]:
    # Git runs drivers in the work tree. Without -P, Python would import modules from there.
    keyhaul = f"{shlex.quote(sys.executable)} -P -m keyhaul git"
    is_clear_text = f'! grep -qF {shlex.quote(MARKER)} < "$1" && grep -qI "" < "$1"'
    show = f'{{ {is_clear_text}; }} || ! {keyhaul} textconv -- "$1"'
    return {
        f"diff.{DRIVER}.textconv": f'show() {{ if {show}; then cat < "$1"; fi; }}; show',
        f"diff.{DRIVER}.cachetextconv": "false",
        f"merge.{DRIVER}.name": "SOPS files, by key path",
        f"merge.{DRIVER}.driver": f"{keyhaul.replace('%', '%%')} merge-driver -- %O %A %B %L %P",
        # A conflict between two common ancestors has no markers, so it would pass for a decision.
        f"merge.{DRIVER}.recursive": "binary",
    }


def _is_encrypted(path: Path) -> bool:
    with suppress(KeyhaulError):
        return parse_encrypted(read_regular(path), path.name) is not None
    return False


def _patterns_for(config: Config, top: Path, names: list[str]) -> set[str]:
    """A regex is no glob. Those of the suffixes that it may match stand in, to cover files to come."""
    patterns = set()
    folder = Path(config.file).parent
    below = {name: str((top / name).relative_to(folder)) for name in names if folder in (top / name).parents}
    for regex in (rule.path_regex for rule in config.rules):
        spellings = f"{regex} {regex.replace('?', '')} {re.sub(r'.[?]', '', regex)}"
        named = [suffix for suffix in _SUFFIXES if re.search(rf"[.(|]{suffix}\b", spellings)]
        patterns |= {f"*.{suffix}" for suffix in named or _SUFFIXES}
        if not matches(regex, "any"):  # a catch-all would claim every file of the repository
            patterns |= {_pattern_of(name) for name, path in below.items() if matches(regex, path)}
    return patterns


def _pattern_of(name: str) -> str:
    suffix = PurePosixPath(name).name.rpartition(".")[2]
    if suffix in _SUFFIXES and name.endswith(f".{suffix}"):
        return f"*.{suffix}"
    glob = "/" + re.sub(r"[\\*?\[]", r"\\\g<0>", name)
    if re.fullmatch(r"[\w/.@+-]+", glob, re.ASCII):
        return glob
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"
        for byte in os.fsencode(glob)
    )
    return f'"{"".join(escaped)}"'


def _add_attributes(file: Path, patterns: list[str]) -> list[str]:
    """New lines go first, so that the repository's own lines, as for git-crypt or LFS, still win."""
    if file.is_symlink():
        raise InputError("Git does not read attributes through a symbolic link", file=str(file))
    old = read_regular(file) if file.exists() else b""
    body = old.removeprefix(b"\xef\xbb\xbf")
    added = [each for each in patterns if (each + _ATTRIBUTES).encode() not in body.splitlines()]
    newline = "\r\n" if b"\r\n" in body else "\n"
    if added:
        try:
            file.write_bytes("".join(each + _ATTRIBUTES + newline for each in added).encode() + body)
        except OSError as error:
            raise InputError(f"cannot write the file: {error.strerror}", file=str(file)) from None
    return added


def _overridden(top: Path, encrypted: list[str]) -> list[KeyhaulError]:
    paths = b"".join(os.fsencode(name) + b"\0" for name in encrypted)
    fields = git("check-attr", "-z", "--stdin", "diff", "merge", cwd=top, stdin=paths).split("\0")
    others: dict[str, list[str]] = {}
    for name, attribute, value in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        if value != DRIVER:
            others.setdefault(f"{attribute}={value}", []).append(name)
    return [
        KeyhaulError(
            f"another line of attributes sets {setting} for {len(names)} of the encrypted files",
            details=names[:5],
            hint="remove that setting to let keyhaul handle them",
        )
        for setting, names in others.items()
    ]
