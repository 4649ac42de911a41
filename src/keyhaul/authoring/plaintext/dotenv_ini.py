"""Where sops reads a dotenv or INI file otherwise than its author may expect."""

from collections.abc import Iterator

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.secrets.sops.dotenv import parse_dotenv
from keyhaul.secrets.sops.ini import format_ini, parse_ini, written_value
from keyhaul.secrets.sops.selection import Rule
from keyhaul.yamlio.tree import Entry, Mapping, Node, decode

_WHOLE = "encrypt the file whole with --input-type binary"


def _text(data: bytes) -> str:
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        decode(data)  # its error names UTF-16
    return data.decode("utf-8-sig", "surrogateescape")


def read_dotenv(data: bytes, _: Rule) -> tuple[list[Node], list[KeyhaulError]]:
    text = _text(data)
    line_ends = "save the file with LF line ends"
    try:
        tree = parse_dotenv(text)
    except InputError as error:
        if text.split("\n")[(error.line or 1) - 1] == "\r":
            raise InputError(
                "sops cannot read a blank line that ends in CRLF", line=error.line, hint=line_ends
            ) from None
        error.hint = f"write a line break in a value as \\n and start a comment in column one, or {_WHOLE}"
        raise
    warnings: list[KeyhaulError] = [
        InputError(
            "the line ends in CRLF, and sops keeps the CR as part of the value",
            line=entry.line,
            key_path=(str(entry.key),),
            hint=line_ends,
        )
        for entry in tree.entries()
        if str(entry.value).endswith("\r")
    ]
    return [tree], warnings


def read_ini(data: bytes, _: Rule) -> tuple[list[Node], list[KeyhaulError]]:
    text = _text(data)
    tree, lines = parse_ini(text), text.split("\n")
    warnings: list[KeyhaulError] = []
    for section in tree.entries():
        seen = set()
        for entry in _entries(section):
            path = (str(section.key), str(entry.key))
            if entry.key in seen:
                message = "the key is given twice, and sops would keep only the last"
                raise InputError(message, line=entry.line, key_path=path, hint=f"keep one, or {_WHOLE}")
            seen.add(entry.key)
            start = (entry.line or 1) - 1
            warnings += [
                InputError(change, line=entry.line, key_path=path, hint=f"put it in backticks, or {_WHOLE}")
                for change in _changes(entry, lines[start : start + str(entry.value).count("\n") + 1])
            ]
    last = text.rstrip().split("\n")
    if last[-1].lstrip().startswith(("#", ";")):
        warnings.append(
            InputError(
                "sops drops a comment at the end of the file", line=len(last), hint="move it above a key"
            )
        )
    return [tree], warnings


def _entries(section: Entry) -> list[Entry]:
    return section.value.entries() if isinstance(section.value, Mapping) else []


def _changes(entry: Entry, lines: list[str]) -> Iterator[str]:
    value, written = str(entry.value), "\n".join([written_value(lines[0]), *lines[1:]]).strip()
    if written in (f"`{value}`", f'"""{value}"""'):
        if not _survives_printing(entry):
            yield "the value is stored whole, but is printed in a way that reads as another"
    elif written.startswith(("`", '"""')):
        yield "sops drops what follows the closing quote"
    elif written.endswith("\\"):
        yield "the value ends in a backslash, so sops joins the next line to it"
    elif "#" in written or ";" in written:
        yield "sops ends the value at # or ; and takes the rest for a comment"
    elif written != value and value == value.strip():
        yield "sops drops the quotes around the value"


def _survives_printing(entry: Entry) -> bool:
    printed = format_ini(Mapping([Entry("DEFAULT", Mapping([entry]))]))
    try:
        return [each.value for each in _entries(parse_ini(printed).entries()[0])] == [entry.value]
    except InputError:
        return False
