"""Finds secret values in text that keyhaul did not write: server errors and programs' output."""

import base64
import binascii
import json
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator

MASK = "<masked>"

# A shorter value counts only as a whole word, or a secret "1" would eat every number.
_DISTINCTIVE_LENGTH = 6
_FRAGMENT_LENGTH = 4
_QUOTED = re.compile(r"""(["'`])((?:\\.|(?!\1)[^\\\n])+?)(?:\.\.\.)?\1""")
_GO_BYTES = re.compile(r"\[\](?:byte|uint8)\{[^}]*\}?|\[(?:\d{1,3} ){3,}\d{1,3}\]")


class Redactor:
    """The secret values of one pass. Nothing is computed until some text needs scrubbing."""

    def __init__(self) -> None:
        self._pending: list[Callable[[], Iterable[str]]] = []
        self._spellings: set[str] = set()
        self._lock = threading.Lock()

    def learn(self, values: Callable[[], Iterable[str]]) -> None:
        with self._lock:
            self._pending.append(values)

    def finds(self, text: str) -> bool:
        """Whether the text holds a secret value, in any of its spellings."""
        return next(self._spans(text, ()), None) is not None

    def scrub(self, text: str, public: Collection[str] = ()) -> str:
        """Masks secrets, and quoted pieces of them. `public` names are shown anyway, so they stay."""
        text = _GO_BYTES.sub(MASK, text)
        pieces, position = [], 0
        for start, end in sorted([*self._spans(text, public), *self._quoted_fragments(text, public)]):
            if start >= position:
                pieces += [text[position:start], MASK]
            position = max(position, end)
        return "".join(pieces) + text[position:]

    def _known(self) -> set[str]:
        with self._lock:
            if self._pending:
                values = {value for source in self._pending for value in source()}
                self._spellings = self._spellings.union(*map(_spellings, values))
                self._pending = []
            return self._spellings

    def _spans(self, text: str, public: Collection[str]) -> Iterator[tuple[int, int]]:
        for secret in self._known():
            if secret in text and secret not in public:
                pattern = re.escape(secret)
                if len(secret) < _DISTINCTIVE_LENGTH:
                    pattern = rf"(?<![^\W_]){pattern}(?![^\W_])"
                yield from (match.span() for match in re.finditer(pattern, text))

    def _quoted_fragments(self, text: str, public: Collection[str]) -> Iterator[tuple[int, int]]:
        # Go programs cut a long value short before they quote it.
        for match in _QUOTED.finditer(text):
            fragment = match[2]
            if len(fragment) < _FRAGMENT_LENGTH or fragment in public:
                continue
            if any(fragment in secret for secret in self._known()):
                yield match.span(2)


def _spellings(value: str) -> set[str]:
    """A value as programs echo it: bare, line by line, escaped, and in or out of base64."""
    forms = {value, value.strip(), _from_base64(value)}
    forms |= {line.strip() for form in forms for line in form.splitlines() if len(line) >= _FRAGMENT_LENGTH}
    for form in list(forms):
        escaped = json.dumps(form, ensure_ascii=False)[1:-1]
        html_safe = escaped.replace("<", r"\u003c").replace(">", r"\u003e").replace("&", r"\u0026")
        forms |= {escaped, html_safe, json.dumps(form)[1:-1], json.dumps(escaped, ensure_ascii=False)[1:-1]}
    forms.add(base64.b64encode(value.encode(errors="surrogateescape")).decode())
    return {form for form in forms if form.strip()}


def _from_base64(value: str) -> str:
    try:
        return binascii.a2b_base64("".join(value.split()), strict_mode=True).decode()
    except ValueError:
        return ""
