"""INI as sops reads and writes it. configparser differs on quotes, comments and repeated sections."""

import re
from collections.abc import Iterator

from keyhaul.errors import InputError
from keyhaul.yamlio.objects import scalar_text, to_object
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping

_DEFAULT_SECTION = "DEFAULT"
_HEADER = re.compile(r"\[(.+)\][^#;]*(.*)")
_KEY = re.compile(r'(?>"""(.*?)""")[^=:]*[=:]|"([^"]*)"[^=:]*[=:]|`([^`]*)`[^=:]*[=:]|([^=:"`][^=:]*)[=:]')
_SURROUNDED = re.compile(r"""'([^']*)'|"([^"]*)\"""")

_Lines = Iterator[tuple[int, str]]


def parse_ini(text: str, *, joins_lines: bool = True) -> Mapping:
    """A map of sections. A section's comment is its first item; a key's comment follows the key."""
    section = Mapping()
    root = Mapping([MapEntry(_DEFAULT_SECTION, section)])
    comment = ""
    lines = enumerate(re.findall(r".*\n|.+", text), 1)
    for number, raw in lines:
        line = raw.lstrip()
        if not line or line[0] in "#;":
            comment += line
            continue
        if line[0] == "[":
            if not (header := _HEADER.match(line)):
                raise InputError("not valid INI: a section header is not closed", line=number)
            section, beside = Mapping(), header[2]
            root.items.append(MapEntry(header[1], section, number))
        elif key := _KEY.match(line):
            value, beside = _value(line[key.end() :].lstrip(), lines, number, joins_lines)
            section.items.append(MapEntry(key[key.lastindex or 0].strip(), value, number))
        else:
            raise InputError("not valid INI: the line has no = or :", line=number)
        if comment := (comment + beside).strip():
            section.items.append(Comment(comment.lstrip(comment[0] + " ")))
        comment = ""
    return root


def written_value(line: str) -> str:
    """All that follows the key on its line."""
    key = _KEY.match(line := line.lstrip())
    return line[key.end() :] if key else ""


def _value(text: str, lines: _Lines, number: int, joins_lines: bool) -> tuple[str, str]:
    """The value, and the comment beside it."""
    for quote in ('"""', "`"):
        if text.startswith(quote):
            return _quoted(text.removeprefix(quote), quote, lines, number), ""
    text = text.strip()
    if joins_lines and text.endswith("\\"):
        joined = list(text)
        while joined[-1:] == ["\\"]:
            joined[-1:] = next(lines, (0, ""))[1].strip()
        return "".join(joined), ""
    value = re.split("[#;]", text, maxsplit=1)[0]
    comment = text[len(value) :]
    surrounded = _SURROUNDED.fullmatch(value.strip())
    return (surrounded[0][1:-1] if surrounded else value.strip()), comment


def _quoted(line: str, quote: str, lines: _Lines, number: int) -> str:
    pieces = []
    while quote not in line:
        pieces.append(line)
        if not (line := next(lines, (0, ""))[1]):
            raise InputError("not valid INI: a quoted value is not closed", line=number)
    return "".join(pieces) + line.rpartition(quote)[0]


def format_ini(document: Mapping) -> str:
    sections = [
        _section(str(entry.key), entry.value, first=index == 0)
        for index, entry in enumerate(document.entries())
        if isinstance(entry.value, Mapping)
    ]
    return "\n".join(section for section in sections if section)


def _section(name: str, section: Mapping, *, first: bool) -> str:
    header = "" if first and name.upper() == _DEFAULT_SECTION else f"[{name}]\n"
    width = max((len(_key_text(entry).encode(errors="replace")) for entry in section.entries()), default=0)
    blocks = [header]
    for item in section.items:
        if isinstance(item, Comment):
            blocks[-1] = _comment_text(item.text) + blocks[-1]
        else:
            key = _key_text(item)
            padding = " " * (width - len(key.encode(errors="replace")))
            blocks.append(f"{key}{padding} = {_value_text(scalar_text(to_object(item.value)))}\n")
    return "".join(blocks)


def _comment_text(text: str) -> str:
    lines = text.split("\n") if text else []
    return "".join(
        f"{line[0]} {line[1:].strip()}\n" if line.startswith(("#", ";")) else f"; {line.strip()}\n"
        for line in lines
    )


def _key_text(entry: MapEntry) -> str:
    key = str(entry.key)
    return f"`{key}`" if re.search('["=:]', key) else f'"""{key}"""' if "`" in key else key


def _value_text(value: str) -> str:
    if "\n" in value or "`" in value:
        return f'"""{value}"""'
    if "#" in value or ";" in value:
        return f"`{value}`"
    return value if value == value.strip() else f'"{value}"'
