"""Writes a value as YAML in the many ways that people do: styles, comments and anchors."""

import json
import re

_PLAIN = re.compile(r"(?!\d|true$|null$)[\w$/.][\w$/. =@-]*(?<! )|\$\{\w+\}")
_COMMENTS = ("# note", "#", "# a: b", '# {"$imagepolicy": "a:b"}', "## - x")


class Bare(str):
    """Written as it is, whatever it then means."""


class Writer:
    def __init__(self, chance):
        self.chance, self.anchors = chance, {}
        self.comments, self.brackets, self.aliases = (chance.choice((0, 0, 0.05, 0.3)) for _ in range(3))

    def document(self, value):
        self.anchors = {}
        return self._lines("") + self._block(value, "") + self._lines("")

    def _sometimes(self, share):
        return self.chance.random() < share

    def _beside(self):
        return f" {self.chance.choice(_COMMENTS)}" if self._sometimes(self.comments) else ""

    def _lines(self, indent):
        if not self._sometimes(self.comments):
            return ""
        comment = f"{self.chance.choice((indent, indent, ''))}{self.chance.choice(_COMMENTS)}\n"
        return self.chance.choice(("\n", comment, comment, comment + "\n", "\n" + comment, comment * 2))

    def _block(self, value, indent):
        if isinstance(value, dict):
            parts = [
                f"{indent}{self._scalar(key)}:{self._after(each, indent)}" for key, each in value.items()
            ]
        else:
            parts = [self._item(each, indent) for each in value]
        return "".join(self._lines(indent) + part for part in parts) + self._lines(indent)

    def _item(self, value, indent):
        if isinstance(value, dict) and value and self._sometimes(0.8):
            text = self._block(value, indent + "  ")
            if text.startswith(indent + "  ") and not text.lstrip().startswith("#"):
                return f"{indent}- {text.lstrip()}"
            return f"{indent}-\n{text}"
        return f"{indent}-{self._after(value, indent, in_list=True)}"

    def _after(self, value, indent, in_list=False):
        anchor, known = "", repr(value)
        if known in self.anchors and self._sometimes(0.7):
            return f" *{self.anchors[known]}{self._beside()}\n"
        if value is not None and self._sometimes(self.aliases):
            anchor = f" &a{self.chance.getrandbits(30)}"
        text = anchor + self._value(value, indent, in_list)
        if anchor:
            self.anchors[known] = anchor[2:]
        return text

    def _value(self, value, indent, in_list):
        if isinstance(value, dict | list):
            if value and not self._sometimes(self.brackets):
                is_level = isinstance(value, list) and not in_list and self._sometimes(0.5)
                return f"{self._beside()}\n{self._block(value, indent + ('' if is_level else '  '))}"
            text = self._flow(value, indent + "  ")
        elif value is None and self._sometimes(0.5):
            return f"{self._beside()}\n"
        elif type(value) is str and value.strip() and self._sometimes(0.8 if "\n" in value else 0.02):
            body = "".join(f"{indent}  {line}\n" if line else "\n" for line in value.splitlines())
            ending = "+" if value.endswith("\n\n") else "" if value.endswith("\n") else "-"
            return f" {self.chance.choice('|||>')}{'2' * (value[0] == ' ')}{ending}{self._beside()}\n{body}"
        else:
            text = self._scalar(value)
        below = f"{self._beside()}\n{indent} " if self._sometimes(0.01) else ""
        return f"{below} {text}{self._beside()}\n"

    def _flow(self, value, indent):
        gap = f",\n{indent}" if self._sometimes(0.2) else ", "
        if isinstance(value, dict):
            entries = (f"{self._scalar(key)}: {self._flow(each, indent)}" for key, each in value.items())
            return "{" + gap.join(entries) + "}"
        if isinstance(value, list):
            return "[" + gap.join(self._flow(each, indent) for each in value) + "]"
        return json.dumps(value) if type(value) is str and "{" in value else self._scalar(value)

    def _scalar(self, value):
        if isinstance(value, Bare):
            return value
        if isinstance(value, str) and _PLAIN.fullmatch(value) and self._sometimes(0.85):
            return value
        if isinstance(value, str) and value.isprintable() and self._sometimes(0.5):
            return "'" + value.replace("'", "''") + "'"
        return json.dumps(value, ensure_ascii=False)
