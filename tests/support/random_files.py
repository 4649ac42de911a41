"""Seeded random files in each format that sops reads."""

import json
import random

# fmt: off
PLAIN_SCALARS = [
    "yes", "No", "on", "y", "~", "null", "true", "False", "0", "-17", "+4", "0644", "0o17", "0x1F", "0b101",
    "089", "1_000", "1e3", "1.10", "-.5", "1e-7", "123456789.125", "1e21", ".inf", "-.inf", ".nan", "12:30",
    "9223372036854775807", "123456789012345678901234567890", "2024-01-02", "2024-1-2", "2024-01-02T03:04:05",
    "2024-01-02T03:04:05.250Z", "2024-01-02 03:04:05", "2024-01-02T03:04:05+05:30", "=", "word", "a b", "a#b",
    "1.2.3", "-x", "0x", "1e", "._5", "1__0", "+.5e+3",
]
PIECES = [
    *"abcXYZ019", *" \"'\\#:-,[]{}&*!|>%@`?=<;~", "  ", ": ", " #", "- ", "---", "...", "\n", "\n", "\t",
    "\r", "é", "日本", "🙂", "\xa0", "\x01", "\x1b", "\x7f", "\x85", "\ufeff", "word ", "x" * 70,
]
KEYS = [
    "a", "b", "name", "data", "pw_enc", "note_unencrypted", "with space", "a:b", "a.b", "é", "on", "9000", "",
    "#k", "k" * 130,
]
COMMENTS = [" note", "tight", " mark", " two  spaces # and more", " é: [x", "# double", " it's \"quoted"]
RULES = [
    {}, {"unencrypted_suffix": "a"}, {"encrypted_suffix": "_enc"}, {"unencrypted_regex": "^(name|b)$"},
    {"encrypted_regex": "^(data|a)"}, {"unencrypted_comment_regex": "^ mark"},
    {"encrypted_comment_regex": "^ mark"},
]
# fmt: on


class RandomFiles:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._pick = self._random.choice

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _keys(self, pool=KEYS) -> list[str]:
        return self._random.sample(pool, self._random.randint(1, 4))

    def text(self, without: str = "") -> str:
        if self._chance(0.2):
            return self._pick(PLAIN_SCALARS)
        text = "".join(self._random.choices(PIECES, k=self._random.randint(0, 6)))
        return "".join(character for character in text if character not in without)

    def _float(self) -> float:
        return round(self._random.uniform(1, 10), self._pick([0, 2, 16])) * 10.0 ** self._random.randint(
            -9, 24
        )

    def yaml(self) -> bytes:
        documents = ["".join(self._block(False, 0, 0)) for _ in range(self._pick([1, 1, 2, 3]))]
        return "---\n".join(documents).encode()

    def _block(self, is_list: bool, indent: int, depth: int) -> list[str]:
        lines = []
        for key in self._keys():
            lines += self._comments(indent, 0.2)
            lead = " " * indent + ("-" if is_list else f"{json.dumps(key)}:")
            beside = f" #{self._pick(COMMENTS)}" if self._chance(0.15) else ""
            if depth == 3 or self._chance(0.6):
                lines.append(f"{lead} {self._scalar()}{beside}\n")
                continue
            first, *rest = self._block(self._chance(0.4), indent + 2, depth + 1)
            if is_list and not first.lstrip().startswith("#"):
                lines += [f"{lead} {first.lstrip()}", *rest]
            else:
                lines += [f"{lead}{beside}\n", first, *rest]
        return lines + self._comments(indent, 0.1)

    def _comments(self, indent: int, probability: float) -> list[str]:
        lines = []
        while self._chance(probability):
            lines.append(f"{' ' * indent}#{self._pick(COMMENTS)}\n" + self._pick(["", "", "\n"]))
        return lines

    def _scalar(self) -> str:
        if self._chance(0.5):
            return self._pick(
                [self._pick(PLAIN_SCALARS), repr(self._float()), self._pick(["{}", "[]", "[a, 1]"])]
            )
        # sops itself garbles a multi-line string that starts with a blank; those have tests of their own.
        text = self.text()
        text = text.lstrip(" \t\n") if "\n" in text else text
        return '"' + "".join(c if c.isalnum() else f"\\U{ord(c):08x}" for c in text) + '"'

    def json(self) -> bytes:
        return json.dumps(self.tree(), ensure_ascii=self._chance(0.5)).encode()

    def tree(self, depth: int = 0) -> dict:
        return {key: self._value(depth + 1) for key in self._keys()}

    def _value(self, depth: int):
        if depth < 4 and self._chance(0.4):
            return self.tree(depth) if self._chance(0.5) else list(self.tree(depth).values())
        if self._chance(0.5):
            return self.text()
        return self._pick([None, True, False, {}, [], self._float(), self._random.randint(-(10**9), 10**9)])

    def env(self) -> bytes:
        lines = []
        for key in self._keys(["A", "a", "export B", "name", "pw_enc", "note_unencrypted", "data ", "é"]) * 2:
            lines += [*self._comments(0, 0.2), f"{key}={self.text()}".replace("\n", "\\n") + "\n"]
        return "".join(lines).encode()

    def ini(self) -> bytes:
        names = ["a", "b", "name", "data", "pw_enc", "note_unencrypted", "with space", "a.b", "é"]
        lines = []
        for section in [None] * self._pick([0, 1]) + self._keys(names):
            lines += [*self._comments(0, 0.2), f"[{section}]\n"] if section else []
            for key in self._keys(names):
                value = self._ini_value()
                lines += [*self._comments(0, 0.2), f"{key}{self._pick(['=', ' = ', ': '])}{value}\n"]
        return "".join(lines).encode()

    def _ini_value(self) -> str:
        plain = self.text(without='\n"`\\')
        return self._pick([plain, f'"{plain}"', f"`{plain}`", f'"""{self.text()}"""'])

    def bin(self) -> bytes:
        return self._pick([self._random.randbytes(self._random.randint(0, 300)), self.yaml(), self.json()])
