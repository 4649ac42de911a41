"""Finds secret values in text that keyhaul did not write: server errors and programs' output."""

import base64
import binascii
import json
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from urllib.parse import quote, quote_plus

MASK = "<masked>"

# A shorter value counts only as a whole word, or a secret "1" would eat every number.
DISTINCTIVE_LENGTH = 6
_FRAGMENT_LENGTH = 4
_QUOTE = re.compile("[\"'`]")
# Go prints these in forms of its own, and they never hold anything but a value.
_GO_VALUES = re.compile(
    r"\[\](?:byte|uint8)\{[^}]*\}?|\[(?:\d{1,3} ){3,}\d{1,3}\]|&value\.valueUnstructured\{.*"
)
_BASE64 = re.compile(r"[A-Za-z0-9+/]{8,}(?:(?:\\n|\n) *[A-Za-z0-9+/]+)*={0,2}")
_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9_.-]*")
_WORDS = re.compile(r"(?:[A-Z][a-z]++)+")
_GO_ESCAPES = dict(zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True))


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
        """Whether the text holds a secret, in any of its spellings. A short one may be there by chance."""
        spans = chain(self._spans(text, ()), self._encoded_spans(text)) if self._known() else ()
        return any(end - start >= DISTINCTIVE_LENGTH for start, end in spans)

    def scrub(self, text: str, public: Collection[str] = (), keys: Collection[str] = ()) -> str:
        """Masks secrets, and quoted pieces of them.

        `public` names are shown anyway, so they stay; so do `keys` where they are steps of a key path.
        """
        text = _GO_VALUES.sub(MASK, text)
        steps = (step for step in re.finditer(r"(?<=\.)\w+", text) if step[0] in keys)
        end_of_step = {inside: step.end() for step in steps for inside in range(*step.span())}
        spans = [
            *self._spans(text, public),
            *self._recased_spans(text, public),
            *self._quoted_fragments(text, public),
            *self._encoded_spans(text),
        ]
        pieces, position = [], 0
        for start, end in sorted(spans):
            if end <= end_of_step.get(start, -1):
                continue
            if start >= position:
                pieces += [text[position:start], MASK]
            position = max(position, end)
        return "".join(pieces) + text[position:]

    def _known(self) -> set[str]:
        if not self._pending:
            return self._spellings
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
                if len(secret) < DISTINCTIVE_LENGTH:
                    pattern = rf"(?<![^\W_]){pattern}(?![^\W_])"
                yield from (match.span() for match in re.finditer(pattern, text))

    def _recased_spans(self, text: str, public: Collection[str]) -> Iterator[tuple[int, int]]:
        """After a template's `upper` or `lower`. A kind, which may be encrypted too, is a common word."""
        for secret in self._known():
            if DISTINCTIVE_LENGTH <= len(secret) <= len(text) and secret not in public:
                for form in (secret.upper(), *(() if _WORDS.fullmatch(secret) else (secret.lower(),))):
                    if form in text and form not in public:
                        yield from (match.span() for match in re.finditer(re.escape(form), text))

    def _encoded_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Base64 of a whole file, perhaps wrapped, in which the secret is only a part."""
        for match in _BASE64.finditer(text):
            digits = re.sub(r"\\n|[\s=]", "", match[0])
            decoded = base64.b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")
            is_text = decoded.isascii()  # in noise, a short secret turns up by chance
            for start, end in self._spans(decoded.decode(errors="surrogateescape"), ()):
                if is_text or end - start >= DISTINCTIVE_LENGTH:
                    yield match.span()
                    break

    def _quoted_fragments(self, text: str, public: Collection[str]) -> Iterator[tuple[int, int]]:
        # Go programs cut a long value short before they quote it.
        for start, quoted in _quoted(text):
            fragment = quoted.removesuffix("...")
            if len(fragment) < _FRAGMENT_LENGTH or fragment in public:
                continue
            if any(fragment in secret for secret in self._known()):
                yield start, start + len(fragment)


def _quoted(text: str) -> Iterator[tuple[int, str]]:
    """What stands in quotes, and where. One pattern would scan a line again for each quote left open."""
    position, open_until = 0, dict.fromkeys("\"'`", 0)
    while opening := _QUOTE.search(text, position):
        mark, position = opening[0], opening.end()
        if position <= open_until[mark]:
            continue
        inside = re.compile(rf"(?>\\.|[^{mark}\\\n])*+").match(text, position)
        assert inside
        if text.startswith(mark, inside.end()):
            yield position, inside[0]
            position = inside.end() + 1
        else:
            open_until[mark] = inside.end()


def _spellings(value: str) -> set[str]:
    """A value as programs echo it: bare, line by line, escaped, and in or out of base64."""
    decoded = _from_base64(value)
    if not decoded and _PLAIN.fullmatch(value):  # most are, and no program escapes them
        return {value, base64.b64encode(value.encode()).decode()}
    forms = {value, value.strip(), decoded}
    forms |= {line.strip() for form in forms for line in form.splitlines() if len(line) >= _FRAGMENT_LENGTH}
    for form in list(forms):
        escaped = json.dumps(form, ensure_ascii=False)[1:-1]
        html_safe = escaped.replace("<", r"\u003c").replace(">", r"\u003e").replace("&", r"\u0026")
        forms |= {escaped, html_safe, json.dumps(form)[1:-1], json.dumps(escaped, ensure_ascii=False)[1:-1]}
        forms |= {form.replace("'", "''"), escaped if form.isprintable() else "".join(map(_go_quoted, form))}
    raw = value.encode(errors="surrogateescape")
    forms |= {quote_plus(raw), quote(raw, safe=""), raw.decode(errors="replace")}
    if re.fullmatch(r"-?[1-9][0-9]{6,20}", value):  # Helm reads it as a float
        forms.add(re.sub(r"\.?0*e", "e", f"{float(value):.{len(value)}e}"))
    forms.add(base64.b64encode(raw).decode())
    return {form for form in forms if form.strip()}


def _go_quoted(character: str) -> str:
    code = ord(character)
    if character in _GO_ESCAPES:
        return "\\" + _GO_ESCAPES[character]
    if character.isprintable():
        return character
    if code < 0x80 or 0xDC80 <= code <= 0xDCFF:  # a control character, or a byte that is not UTF-8
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def _from_base64(value: str) -> str:
    try:
        return binascii.a2b_base64("".join(value.split()), strict_mode=True).decode()
    except ValueError:
        return ""
