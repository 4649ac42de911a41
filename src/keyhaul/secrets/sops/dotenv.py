"""dotenv as sops reads it: quotes, spaces and `export` are data, and \\n is the only escape."""

from keyhaul.errors import InputError
from keyhaul.yamlio.objects import scalar_text, to_object
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping


def parse_dotenv(text: str) -> Mapping:
    items: list[MapEntry | Comment] = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith("#"):
            items.append(Comment(line[1:]))
        elif line:
            key, equals, value = line.partition("=")
            if not equals:
                raise InputError("not valid dotenv: the line has no =", line=number)
            items.append(MapEntry(key, value.replace("\\n", "\n"), number))
    return Mapping(items)


def format_dotenv(document: Mapping) -> str:
    return "".join(f"{_line(item)}\n" for item in document.items)


def _line(item: MapEntry | Comment) -> str:
    if isinstance(item, Comment):
        return f"#{item.text}"
    return f"{item.key}=" + scalar_text(to_object(item.value)).replace("\n", "\\n")
