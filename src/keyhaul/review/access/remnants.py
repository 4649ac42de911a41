"""Values that were edited rather than replaced. Nobody can tell whether the words that stayed are secret."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from keyhaul.review.access.values import PEM, TRUTHS, Value, leaves_of
from keyhaul.secrets.sops.embedded import clear_trees
from keyhaul.yamlio.tree import Mapping

_LONG = 8
_WORD = re.compile(rb"""[^\s,;:=&"'`<>()\[\]{}@/|?\\]+""")
_SETTING = re.compile(
    rb"""(?:export +|- )?["']?([A-Za-z_][\w.-]*)["']?([ \t]*[:=](?![/=])[ \t]*|[ \t]+)(\S+)"""
)
_URL = re.compile(rb"([a-z][\w+:]*)://(?:[^\s:/@]*(?::([^\s@]*))?@)?[^\s/?]*([^\s?]*)\??(\S*)")
_MARKUP = re.compile(rb"</?[\w:-]+>|\A\[[\w .-]+\]\Z|\A(?:Bearer|Basic) ")
_PAIR = re.compile(rb"(?<![^\s;])([A-Za-z][\w.-]*)=([^\s;]+)")
_NAME = re.compile(rb"[\w.@+/-]*(?::\d+)?")
_JUMBLE = re.compile(rb"\A(?=[a-z0-9]+\Z)[a-z]*+\d++[a-z]++\d.*")
# What age-keygen notes beside a key, and the user in a line of htpasswd.
_BOILERPLATE = re.compile(rb"(?m)^# (?:created: [\dTZ:+-]+|public key: age1\w+)$|^[\w.@-]+:(?=\$\w+\$)")
_USER = re.compile(rb"\A[\w.@$+-]+:(?=.)")
_DATABASES = (b"postgres", b"mysql", b"maria", b"mongo", b"redis", b"amqp", b"jdbc:")


class Remnants:
    """The words of all that the leaver could read, in any letter case."""

    def __init__(self, readable: Iterable[Value]) -> None:
        self._words = {word for value in readable for word in _words_of(value)}
        self._stretches = {
            word[start : start + _LONG]
            for word in self._words
            if len(word) <= 256  # no typed secret is longer, and certificates would fill the memory
            for start in range(len(word) - _LONG + 1)
        }
        self._by_start = _by_start(self._words)

    def among(self, values: Iterable[Value]) -> set[Value]:
        """Those with such a word, with one inside a word of theirs, or with a piece of one."""
        owners: dict[bytes, list[Value]] = defaultdict(list)
        for value in values:
            for word in _words_of(value):
                owners[word].append(value)
        found = {word for word in owners if word in self._words or any(_inside(word, self._by_start))}
        if pieces := _by_start(word for word in owners if word[:_LONG] in self._stretches):
            found.update(piece for word in self._words for piece in _inside(word, pieces))
        return {value for word in found for value in owners[word]}


def _by_start(words: Iterable[bytes]) -> dict[bytes, dict[int, set[bytes]]]:
    """By length too, as many tokens start alike."""
    found: dict[bytes, dict[int, set[bytes]]] = {}
    for word in words:
        if len(word) >= _LONG:
            found.setdefault(word[:_LONG], {}).setdefault(len(word), set()).add(word)
    return found


def _inside(text: bytes, words: dict[bytes, dict[int, set[bytes]]]) -> Iterator[bytes]:
    for start in range(len(text) - _LONG + 1):
        for length, alike in words.get(text[start : start + _LONG], {}).items():
            if (piece := text[start : start + length]) in alike:
                yield piece


def _words_of(value: Value, depth: int = 4) -> Iterator[bytes]:
    """Without what is plainly no secret: names of settings, addresses, booleans and small numbers."""
    if value.has_plain_name and _NAME.fullmatch(value.text.strip()):
        yield from _JUMBLE.findall(value.text.lower())
        return
    texts = [each for each in value.decodings if _is_readable(each)] or [value.text]
    for text in (PEM.sub(b"", each).strip() for each in texts):
        text = _BOILERPLATE.sub(b"", _USER.sub(b"", text) if value.name == "auth" else text)
        is_tree = depth and (b"\n" in text or text[:1] in b"{[")
        if trees := [
            each for each in (clear_trees(text) if is_tree else ()) if isinstance(each, Mapping | list)
        ]:
            for leaf in (leaf for tree in trees for leaf in leaves_of(tree)):
                yield from _words_of(Value(*leaf), depth - 1)
            continue
        for line in text.splitlines():
            line = _MARKUP.sub(b" ", line.strip()).strip()
            # Alone, two words may as well be a passphrase.
            if depth and b"\n" in text and (setting := _SETTING.fullmatch(line)):
                entry = Value((setting[1].decode(),), setting[3])
                if not (setting[2].strip() or entry.has_plain_name or entry.has_secret_name):
                    yield setting[1].lower()
                yield from _words_of(entry, depth - 1)
            else:
                for word in _WORD.findall(_PAIR.sub(_without_name, _URL.sub(_without_address, line)).lower()):
                    if len(word) >= 3 and word not in TRUTHS:
                        yield word


def _without_address(url: re.Match[bytes]) -> bytes:
    path = b"" if url[1].startswith(_DATABASES) and b"=" not in url[3] else url[3]
    pairs = (each.partition(b"=") for each in url[4].split(b"&"))
    query = (
        text or name for name, _, text in pairs if not Value((name.decode("latin-1"),), text).has_plain_name
    )
    return b" ".join([url[2] or b"", path, *query])


def _without_name(pair: re.Match[bytes]) -> bytes:
    entry = Value((pair[1].decode(),), pair[2])
    if entry.has_plain_name:
        return b" ".join(_words_of(entry, 0))
    return pair[2] if entry.has_secret_name else pair[0]


def _is_readable(data: bytes) -> bool:
    """Many a password is valid base64, of nothing."""
    return b"\0" not in data and "\ufffd" not in data.decode(errors="replace")
