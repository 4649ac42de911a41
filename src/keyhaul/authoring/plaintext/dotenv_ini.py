"""Reads dotenv and INI so that each value comes back as it was typed, and notes those that cannot.

Programs disagree on quotes and comments in these formats, so it is the text of a value that must survive.
"""

import codecs
import re

from keyhaul.authoring.plaintext.reading import Plaintext, PlaintextSource
from keyhaul.errors import InputError
from keyhaul.secrets.sops.copies import is_credential
from keyhaul.secrets.sops.dotenv import parse_dotenv
from keyhaul.secrets.sops.ini import format_ini, parse_ini, written_value
from keyhaul.secrets.sops.selection import leaves_of
from keyhaul.secrets.sops.wrapped_lines import wrapped_values
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping, Node, decode

_WHOLE = "encrypt the file whole with --input-type binary"
_ONE_LINE = f"write a line break in a value as \\n and start a comment in column one, or {_WHOLE}"
_BESIDE = re.compile(r"""("[^"#;]*"|'[^'#;]*'|(?!["'])[^#;]*?)(?:(?<![^\s])|[ \t]+)[#;]+\s[^=]+""")
_LONGEST_WITH_COMMENT = 1000


def _lines(source: PlaintextSource) -> list[str]:
    """A CR ends a line, unless the file that is being edited has it in that value."""
    if source.data.startswith((b"\xff\xfe", b"\xfe\xff")):
        decode(source.data)  # its error names UTF-16
    shown = set(source.shown.decode(errors="surrogateescape").split("\n"))
    # To sops, the mark is part of a dotenv's first key. An edit leaves such a key as it is.
    key = source.shown.partition(b"=")[0] + b"="
    is_marked = key.startswith(codecs.BOM_UTF8) and re.match(re.escape(key) + rb"[^\r\n]", source.data)
    lines = source.data.decode("utf-8" if is_marked else "utf-8-sig", "surrogateescape").split("\n")
    return [line if line in shown else line.removesuffix("\r") for line in lines]


def read_dotenv(source: PlaintextSource, result: Plaintext) -> list[Node]:
    lines = [line if line.strip() else "" for line in _lines(source)]
    shown = set(source.shown.decode(errors="surrogateescape").split("\n"))
    # sops would take the later lines of such a value for keys, and those stay in clear.
    opened: dict[str, tuple[int, str]] = {}
    for number, line in enumerate(lines, 1):
        key, _, value = line.partition("=")
        for quote in "\"'" if not line.startswith("#") else "":
            if line.count(quote) % 2 and value.startswith(quote) and quote not in opened:
                opened[quote] = number, key
            elif line.count(quote) % 2 and line.endswith(quote) and quote in opened and line not in shown:
                start, name = opened[quote]
                raise InputError(
                    "the value spans several lines", line=start, key_path=(name,), hint=_ONE_LINE
                )
    try:
        tree = parse_dotenv("\n".join(lines))
    except InputError as error:
        error.hint = _ONE_LINE
        raise
    _refuse_wrapped(tree)
    return [tree]


def _refuse_wrapped(tree: Mapping) -> None:
    """Comes before any error that would name the false key."""
    for path, line in wrapped_values(tree):
        raise InputError(
            "the value goes on in this line, which sops would take for a key and leave in clear",
            line=line,
            key_path=path,
            hint=f"join the lines, or {_WHOLE}; if the line is a key of its own, make it the first key",
        )


def read_ini(source: PlaintextSource, result: Plaintext) -> list[Node]:
    lines = _lines(source)
    try:
        tree = parse_ini("\n".join(lines), joins_lines=False)
    except InputError as error:
        error.hint = f'put a value of several lines between """ and """, or {_WHOLE}'
        raise
    _refuse_wrapped(tree)
    if len(tree.items) == 1 and not _entries(tree.entries()[0]):
        raise InputError("the file holds only comments, which sops would drop", hint=_WHOLE)
    clear = {leaf.path for leaf in leaves_of(tree, source.rule) if not leaf.selected}
    end = 0
    for section in tree.entries():
        seen, indent = set(), None
        end = section.line or 0
        for entry in _entries(section):
            path, start = (str(section.key), str(entry.key)), (entry.line or 1) - 1
            own_indent = len(lines[start]) - len(lines[start].lstrip())
            if indent is not None and own_indent > indent and start == end:
                message = "the line is indented as part of the value above, but sops would take it for a key"
                raise InputError(message, line=entry.line, hint=f"align it with the other keys, or {_WHOLE}")
            if path[1] in ("", "-") or path[1].startswith(("#", ";", "[")):
                message = "sops cannot read back a key that is empty or -, or that starts with #, ; or ["
                raise InputError(message, line=entry.line, hint=f"rename it, or {_WHOLE}")
            if entry.key in seen:
                message = "the key is given twice, and sops would keep only the last"
                raise InputError(message, line=entry.line, key_path=path, hint=f"keep one, or {_WHOLE}")
            seen.add(entry.key)
            indent, end = own_indent, start + str(entry.value).count("\n") + 1
            written = "\n".join([written_value(lines[start]), *lines[start + 1 : end]]).strip()
            if change := _keep(entry, written, is_clear=path in clear):
                hint = f"{change[1]}, or {_WHOLE}"
                result.changes.append(InputError(change[0], line=entry.line, key_path=path, hint=hint))
    _keep_last_comment(tree, "\n".join(line.strip() for line in lines[end:] if line.strip()))
    return [tree]


def _entries(section: MapEntry) -> list[MapEntry]:
    return section.value.entries() if isinstance(section.value, Mapping) else []


def _keep(entry: MapEntry, written: str, *, is_clear: bool) -> tuple[str, str] | None:
    """Gives the entry the value that is printed as it was written, or else gives a problem and its hint."""
    value = str(entry.value)
    if written in (f"`{value}`", f'"""{value}"""'):
        if _printed(value) == written or _read(_printed(value)) == value:
            return None
        return "the value would be printed in a way that reads as another", "leave out the outer quotes"
    if written.startswith(("`", '"""')):
        return "sops would drop what follows the closing quote", 'put all of it between """ and """'
    # A comment has blanks on both sides of its sign. In a password, not even that is proof.
    may_have_comment = len(written) < _LONGEST_WITH_COMMENT and not is_credential((str(entry.key),))
    if may_have_comment and (commented := _BESIDE.fullmatch(written)):
        written = commented[1]
    if "#" in written or ";" in written:
        return (
            "sops would end the value at # or ;",
            "move a comment above the key; put a value in backticks, if its reader knows those",
        )
    if "`" in written:
        return 'sops would put """ around a value with a backtick', "write those if its reader knows them"
    if _printed(value) != written or written.endswith("\\"):
        if is_clear:
            return "sops would alter a clear value's quotes or last backslash", "let the rule encrypt it"
        entry.value = written
    return None


def _printed(value: str) -> str:
    return format_ini(Mapping([MapEntry("DEFAULT", Mapping([MapEntry("k", value)]))]))[len("k = ") : -1]


def _read(printed: str) -> Node:
    try:
        entries = _entries(parse_ini(f"k = {printed}\n").entries()[0])
    except InputError:
        return None
    return entries[0].value if len(entries) == 1 else None


def _keep_last_comment(tree: Mapping, comment: str) -> None:
    """sops has no place for a comment below the last key, so it joins those above that key."""
    section = tree.entries()[-1].value
    if comment and isinstance(section, Mapping):
        if section.items and isinstance(above := section.items[-1], Comment):
            section.items[-1] = Comment(f"{above.text}\n{comment}")
        else:
            section.items.append(Comment(comment.lstrip(comment[0] + " ")))
