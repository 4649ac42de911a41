"""A map of .sops.yaml, read by the rules by which Go fills a struct, with a line for each error."""

from keyhaul.errors import InputError
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect, sops_dialect
from keyhaul.yamlio.tree import MERGE_KEY, MapEntry, Mapping, Node, Scalar, decode


class _Typed(str):
    """A number, boolean or date as it was written, which is how a text field takes it."""


def _as_written(text: str) -> Scalar:
    value = sops_dialect(text)
    return value if value is None or isinstance(value, str) else _Typed(text)


class ConfigFields:
    def __init__(self, node: object, what: str, line: int | None) -> None:
        if node is not None and not isinstance(node, Mapping):
            raise InputError(f"{what} is not a map", line=line)
        self.line = (node.line if node else None) or line
        self._entries: dict[str, MapEntry] = {}
        for entry in node.entries() if node else ():
            if self._entries.setdefault(str(entry.key), entry) is not entry:
                raise InputError("a key is given twice", line=entry.line, hint="keep one of them")
        if merge := self._entries.pop(MERGE_KEY, None):
            for source in merge.value if isinstance(merge.value, list) else [merge.value]:
                self._entries = ConfigFields(source, "what << merges", merge.line)._entries | self._entries

    @classmethod
    def of_file(cls, data: bytes) -> "ConfigFields":
        return cls(next(iter(parse_yaml(decode(data), _as_written)), None), "the file", 1)

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    def line_of(self, name: str) -> int | None:
        return self._entries[name].line if name in self._entries else self.line

    def error(self, name: str, what: str, hint: str | None = None) -> InputError:
        return InputError(f"{name} {what}", line=self.line_of(name), hint=hint)

    def text(self, name: str) -> str:
        value = self._value(name)
        if isinstance(value, Mapping | list):
            raise self.error(name, "is not text", "quote a value that starts with { or [")
        return "" if value is None else str(value)

    def number(self, name: str) -> int | None:
        if (value := self._value(name)) is None:
            return None
        number = sops_dialect(str(value)) if isinstance(value, _Typed) else value
        if type(number) is not int:
            raise self.error(name, "is not a whole number")
        return number

    def flag(self, name: str) -> bool:
        value = kubectl_dialect(self.text(name) or "false")  # a boolean field takes `yes` too
        if not isinstance(value, bool):
            raise self.error(name, "is neither true nor false")
        return value

    def map(self, name: str) -> "ConfigFields":
        return ConfigFields(self._value(name), name, self.line_of(name))

    def maps(self, name: str) -> list["ConfigFields"]:
        return [ConfigFields(item, f"an item of {name}", self.line_of(name)) for item in self._items(name)]

    def texts(self, name: str) -> list[str]:
        items = self._items(name)
        if any(isinstance(item, Mapping | list) for item in items):
            raise self.error(name, "is not a list of text")
        return [str(item) for item in items]

    def text_or_texts(self, name: str) -> list[str]:
        value = self._value(name)
        items = value if isinstance(value, list) else [] if value is None else [value]
        if any(type(item) is not str for item in items):
            raise self.error(name, "is neither text nor a list of text", "quote a key that reads as a number")
        return [str(item) for item in items]

    def _value(self, name: str) -> Node:
        return self._entries[name].value if name in self._entries else None

    def _items(self, name: str) -> list[object]:
        value = self._value(name)
        if value is not None and not isinstance(value, list):
            raise self.error(name, "is not a list", "start each item with a dash")
        return [item for item in value or () if item is not None]
