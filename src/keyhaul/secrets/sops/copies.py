"""Finds encrypted values in the text that a file's rule leaves in clear.

Much that is encrypted is no secret: a Secret's user may be the name of the application, and a chart's values
repeat hosts and versions. So the key and the look of a value decide how much of a match it takes.
"""

import json
import re
from base64 import b64decode
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import unquote

from keyhaul.errors import InputError, KeyPath, format_key_path
from keyhaul.secrets.sops.envelope import MARKER, to_bytes
from keyhaul.secrets.sops.real_values import credentials_in, is_real, is_secret_name, without_public_keys
from keyhaul.secrets.sops.selection import Leaf, Rule, leaves_of
from keyhaul.yamlio.parse import parse_json
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping, Node

_DATA_FIELDS = {"data", "stringData"}
_CREDENTIAL = re.compile(r"(?:.*[-_.])?(?i:pw|pin|secret|secret.?key|passcode|credentials?)")
_REFERENCE = re.compile(r"(?i)existing|.*secret.?(?:name|ref)")
_PUBLIC_KEY = re.compile(
    r"(?i).*(?:tag|digest|image|version|revision|commit|sha\d*|checksum|name|host|arn|id)"
)
# Most ids are public, but whoever has one of these can log in.
_SECRET_ID = re.compile(
    r"(?i).*(?:secret|session|token|auth|pass(?:word)?|private|credential|licen[sc]e|hook).?id"
)
_TOKEN = re.compile(r"(?!arn:|projects/)[\w.+/=~-]{12,}")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_HOST = r"(?:[a-z0-9-]++\.)+(?:[a-z]{2,3}|local|internal|cloud|info|tech|email|example|test)"
_MAILBOX = r"[\w.+-]++@(?:[A-Za-z0-9-]++\.)+[A-Za-z]{2,}"
_ADDRESS = re.compile(rf"(?:mailto:)?{_MAILBOX}|[^<>@:=\n]*<{_MAILBOX}>|{_HOST}(?::\d+)?")
_SHORT_OPTION = re.compile(r"(?<![\w-])-[A-Za-z]\Z")
_NAME_KEYS = {"apiVersion", "kind", "type", "name", "namespace", "chart", "releaseName", "targetNamespace"}
_NAME = re.compile(r"[A-Za-z]*\d{0,4}(?:[-._][A-Za-z]*\d{0,4})*")
_PHRASE = re.compile(r"(?:[A-Za-z]++|\d++)(?>[-._ /]++(?:[A-Za-z]++|\d++))*+")
_SECRET_PART = re.compile(r"(?i)key|secret|auth|pass|token|value")
_NO_TOKEN = re.compile(r".{,11}|[0-9a-f]{12,40}")  # too short, or a commit
_BASE64 = re.compile(r"[A-Za-z0-9+/]{4,}={0,2}")
_SETTING = re.compile(r"""(?<![\w.-])([\w.-]{1,100})["']?(?: ?[:=]| is| was) *["']?([^\s"']+)""")
_TELLING = 8
_LONGEST_NAME = 63


class Copy(NamedTuple):
    place: "Clear"
    secret: KeyPath

    @property
    def message(self) -> str:
        holder = "a comment here" if self.place.is_comment else "this value"
        return f"{holder} is not encrypted, and holds a copy of {format_key_path(self.secret)}"


class Clear(NamedTuple):
    path: KeyPath
    line: int | None
    text: str
    is_comment: bool = False


class Named(NamedTuple):
    leaf: Leaf
    key: str
    """What the value is called, which for a `value` is the `name` beside it or the key above it."""


def named_leaves(document: Mapping, rule: Rule) -> Iterator[Named]:
    """Those that the rule selects."""
    leaves = list(leaves_of(document, rule))
    names = {leaf.path[:-1]: _text(leaf) for leaf in leaves if leaf.path[-1] in ("name", "key")}
    for leaf in leaves:
        key = _last_key(leaf.path)
        if leaf.path[-1] == "value":
            others = (names.get(leaf.path[:-1], ""), _last_key(leaf.path[:-1]))
            key = next((each for each in others if _is_secret_setting(each, _text(leaf))), key)
        if leaf.selected:
            yield Named(leaf, key)


def clear_copies(
    documents: Sequence[Mapping],
    rule: Rule,
    plain: Sequence[Mapping] | None = None,
    earlier: Sequence[Named] = (),
) -> list[Copy]:
    """If `documents` are encrypted, `plain` has them decrypted, or is empty for want of a key.

    `earlier` are further secrets to look for.
    """
    places = [place for each in documents for place in _clear_text(each, rule, is_sealed=plain is not None)]
    if not places:
        return []
    encrypted = {leaf.path for each in documents for leaf in leaves_of(each, rule) if leaf.selected}
    copies = list(_by_shape(places, encrypted, rule))
    search = _Search(places, {step for path in encrypted for step in path if isinstance(step, str)})
    for document in documents if plain is None else plain:
        has_secrets = document.get("kind") in ("Secret", "List", "SecretList", "SopsSecret")
        for leaf, key in named_leaves(document, rule):
            copies += search.copies(leaf, key, has_secrets and not _DATA_FIELDS.isdisjoint(leaf.path))
    for leaf, key in earlier:
        copies += search.copies(leaf, key, not _DATA_FIELDS.isdisjoint(leaf.path[:1]))
    first: dict[Clear, Copy] = {}
    for copy in copies:
        first.setdefault(copy.place, copy)
    return list(first.values())


def is_credential(path: KeyPath) -> bool:
    key = _last_key(path)
    is_named = is_secret_name(key) or (len(key) < 200 and _CREDENTIAL.fullmatch(key) is not None)
    return is_named and not _REFERENCE.match(key)


def _is_secret_setting(key: str, value: str) -> bool:
    if _SECRET_ID.fullmatch(key[-99:]):  # it may also name a secret that is kept elsewhere
        return bool(_UUID.fullmatch(value) or (_TOKEN.fullmatch(value) and not _is_words(value)))
    return is_credential((key,))


def _is_words(value: str) -> bool:
    return not looks_random(value) and not value.isalnum() and not _is_mixed(value)


def _is_mixed(value: str) -> bool:
    """One word with both cases and a digit, which no other word holds by chance."""
    has_all = all(re.search(each, value) for each in ("[a-z]", "[A-Z]", r"\d"))
    return has_all and len(value) >= _TELLING and not re.search(r"\s", value)


def _is_address(key: str, value: str) -> bool:
    """Of mailboxes or hosts, under a key that does not call it a secret."""
    if len(value) > 500 or _SECRET_PART.search(re.split("[-_.]", key)[-1]) or looks_random(value):
        return False
    return all(_ADDRESS.fullmatch(each.strip()) for each in value.split(","))


def is_name(path: KeyPath) -> bool:
    return _last_key(path) in _NAME_KEYS or path[-2:-1] in (("labels",), ("matchLabels",), ("selector",))


def _last_key(path: KeyPath) -> str:
    return next((step for step in reversed(path) if isinstance(step, str)), "")


def _clear_text(document: Mapping, rule: Rule, *, is_sealed: bool) -> Iterator[Clear]:
    def comments(node: Node, path: KeyPath, line: int | None, marked: bool) -> Iterator[Clear]:
        governed, index = marked, 0
        for item in node.items if isinstance(node, Mapping) else node if isinstance(node, list) else ():
            if isinstance(item, Comment):
                is_marker = rule.marks_comment(item.text)
                governed = governed or is_marker
                if not item.text.startswith(MARKER) and (
                    is_sealed or is_marker or not rule.encrypts(governed)
                ):
                    waiting.append(item.text)
                continue
            if isinstance(item, MapEntry):
                key, line = str(item.key), item.line or line
                child, below, governed = item.value, (*path, key), governed or rule.marks_key(key)
            else:
                child, below, index = item, (*path, index), index + 1
            yield from released(below, line)
            yield from comments(child, below, line, governed)
            governed = marked
        yield from released(path, line)

    def released(path: KeyPath, line: int | None) -> Iterator[Clear]:
        yield from (Clear(path, line, text, is_comment=True) for text in waiting)
        waiting.clear()

    waiting: list[str] = []
    yield from comments(document, (), document.line, False)
    for leaf in leaves_of(document, rule):
        if not leaf.selected and not isinstance(leaf.value, bool):
            yield Clear(leaf.path, leaf.line, _text(leaf))


def _by_shape(places: list[Clear], encrypted: set[KeyPath], rule: Rule) -> Iterator[Copy]:
    """The object as it was applied, or a setting in a comment. Finding these takes no key."""
    paths = {_last_key(path): path for path in encrypted}
    for place in places:
        if place.is_comment:
            for key, value in _SETTING.findall(place.text):
                is_secret = key in paths and _is_secret_setting(key, value)
                if is_secret and looks_random(value) and is_real(key, value):
                    yield Copy(place, paths[key])
        elif "annotations" in place.path and place.text.lstrip().startswith("{"):
            with suppress(InputError):
                inner = parse_json(place.text)
                if isinstance(inner, Mapping) and "kind" in inner:
                    for leaf in leaves_of(inner, rule):
                        is_data = inner.get("kind") == "Secret" and leaf.path[0] in _DATA_FIELDS
                        is_hidden = leaf.selected or is_data or leaf.path in encrypted
                        if is_hidden and not _text(leaf).startswith(MARKER):
                            yield Copy(place, leaf.path)


class _Search:
    def __init__(self, places: list[Clear], keys: set[str]) -> None:
        self._places = places
        texts = ["\0".join(_readings(place.text)) + "\0" for place in places]
        self._text, self._ends = "".join(texts), list(accumulate(map(len, texts)))
        names = [place.text for place in places if not place.is_comment and is_name(place.path)]
        self._names = "\0".join([*names, *keys]).lower()
        self._sought: set[str] = set()
        self._settings: dict[tuple[str, str], Clear] = {}
        for place, text in zip(places, texts, strict=True):
            pairs = _SETTING.findall(text.replace("\0", "\n"))
            if not place.is_comment and not is_name(place.path):
                pairs.append((_last_key(place.path).rpartition("/")[2], place.text))
            for key, value in pairs:
                for each in (value, value.rstrip(".,;)}")):
                    self._settings[key.lower(), each] = place

    def copies(self, leaf: Leaf, key: str, in_secret: bool) -> Iterator[Copy]:
        if isinstance(leaf.value, bool):
            return
        key, text = key.removeprefix("export ").strip(), _text(leaf).strip()
        values = [text, *([text[1:-1]] if len(text) > 2 and text[0] == text[-1] in "\"'" else [])]
        credential = is_credential((key,))
        if decoded := _decoded("".join(text.split())):
            # What the base64 stands for decides. The search decodes the clear text too.
            is_encoded = in_secret and "data" in leaf.path and not credential
            values = [decoded.strip(), *([] if is_encoded else values)]
        for value in values:
            credential = _is_secret_setting(key, value)
            if not credential and _is_address(key, value):
                continue
            is_private = credential or (in_secret and len(value) > 2 and not _PUBLIC_KEY.fullmatch(key[-99:]))
            is_private = is_private and (credential or value.lower() not in self._names)
            if is_private and is_real(key, value) and (place := self._settings.get((key.lower(), value))):
                yield Copy(place, leaf.path)
            for piece in self._telling(key, value, credential, in_secret):
                if piece not in self._sought:  # a place is reported once, for its first secret
                    self._sought.add(piece)
                    yield from (Copy(place, leaf.path) for place in self._holding(piece))

    def _telling(self, key: str, value: str, credential: bool, in_secret: bool) -> Iterator[str]:
        if self._tells(key, value, credential, in_secret):
            yield value
        yield from (each for each in credentials_in(value) if self._tells("password", each, True, False))
        if "\n" in value or value.startswith(("{", "[")):  # a file, with a token or the lines of a key
            words = _BASE64.findall(without_public_keys(value))
            yield from (word for word in words if looks_random(word) and not _NO_TOKEN.fullmatch(word))

    def _tells(self, key: str, value: str, credential: bool, in_secret: bool) -> bool:
        # A chart's `secret` is as often the name of one.
        longest = 2 * _TELLING if credential and key != "secret" else _LONGEST_NAME
        is_random = looks_random(value)
        is_wordy = len(value) <= longest and _NAME.fullmatch(value) and not is_random
        if (is_wordy and value.lower() in self._names) or not value:
            return False
        if credential:
            return is_random or (is_real(key, value) and len(value) >= (6 if value.isalpha() else 4))
        if _PUBLIC_KEY.fullmatch(key[-99:]) or not is_real("", value):
            return False
        if _is_mixed(value) and re.search("[!#$%^&*?]", value) and not re.search(r"[/:{(\[]", value):
            return True  # a password, whatever its key
        if is_random or not in_secret or not is_real(key, value):
            return is_random
        is_phrase = _PHRASE.fullmatch(value) and not _SECRET_PART.search(key)
        return len(value) >= (2 * _TELLING if is_phrase else 6)

    def _holding(self, piece: str) -> Iterator[Clear]:
        text, start = self._text, -1
        is_unmistakable = len(piece) >= 2 * _TELLING or looks_random(piece) or _is_mixed(piece)
        while (start := text.find(piece, start + 1)) >= 0:
            follows_option = _SHORT_OPTION.search(text[max(start - 3, 0) : start])  # as in mysql -pPASSWORD
            before = "" if follows_option else text[start - 1 : start]
            around = before + text[start + len(piece) : start + len(piece) + 1]
            if is_unmistakable or not any(map(str.isalnum, around)):
                index = bisect_right(self._ends, start)
                yield self._places[index]
                start = self._ends[index] - 1


def _text(leaf: Leaf) -> str:
    return to_bytes(leaf.value).decode(errors="surrogateescape")


def _readings(text: str) -> list[str]:
    """As it is, and with URL escapes, JSON escapes and base64 undone."""
    readings = [text, unquote(text), re.sub(r'(?:\\u[0-9a-fA-F]{4}|\\[nrt"\\/])+', _unescaped, text)]
    return list(dict.fromkeys([*readings, *filter(None, map(_decoded, _BASE64.findall(text)))]))


def _unescaped(match: re.Match[str]) -> str:
    return str(json.loads(f'"{match[0]}"'))


def _decoded(text: str) -> str | None:
    with suppress(ValueError):
        decoded = b64decode(text + "=" * (-len(text) % 4), validate=True).decode()
        return decoded if "".join(decoded.split()).isprintable() else None
    return None


def looks_random(text: str) -> bool:
    """In one of its words, digits or capitals are mixed in as in no name."""
    return any(
        len(re.findall(r"\d+|\D+", word)) > 3
        or (len(word) >= 2 * _TELLING and 0.3 < sum(map(str.isupper, word)) / len(word) < 0.7)
        for word in re.findall(rf"[A-Za-z0-9]{{{_TELLING},}}", text)
    )
