"""A secret value, in all the spellings and parts by which it can be known again elsewhere."""

import binascii
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from urllib.parse import unquote_to_bytes

from keyhaul.errors import KeyPath, LimitError
from keyhaul.model import is_identity
from keyhaul.review.access.archives import unpacked
from keyhaul.review.access.search import readings
from keyhaul.secrets.sops.embedded import clear_trees
from keyhaul.secrets.sops.envelope import to_bytes
from keyhaul.yamlio.tree import Comment, Mapping, Node, Scalar

Leaf = tuple[KeyPath, bytes]

_DEPTH = 3
_SHORT = 8
_SECRET_WORDS = r"pass|pwd|secret|token|key|auth|credential|salt|\bpin\b"
_SECRET_NAME = re.compile(_SECRET_WORDS, re.IGNORECASE)
_PLAIN_NAME = re.compile(
    r"(?:^|[^a-z])(?:(?:host|user|db)?name|host|port|server|user|database|db|region|level|kind|type"
    r"|(?:api)?version|namespace|driver|(?:ssl)?mode|email)$",
    re.IGNORECASE,
)
_VARIABLE = re.compile(rb"[ \t]*(?:export +)?([A-Za-z_][\w.-]*)[ \t]*=(?!=)[ \t]*(\S.*)")
_ASSIGNMENT = re.compile(rb"""(?m)^[ \t]*(?:export +|- )?["']?([\w.-]+)["']?[ \t]*[:=][ \t]*(\S.*)""")
_NAMED_SECRET = re.compile(
    rb"""(?i)(?:%s)[\w.-]{0,30}["']?(?:[ \t]*[:=>][ \t]*|[ \t]+)("[^"\n]*"|'[^'\n]*'|[^\s;&<,"']+)"""
    % _SECRET_WORDS.encode()
)
_LOGIN = re.compile(rb"(?:://|\A)[^\s:/@]*:(?!//)([^\s@]+)@")
_LONE_WORD = re.compile(rb"(?m)^[ \t]*([^\s#;<\[][^\s:=]{7,}=*)[ \t\r]*$")
_LONG_WORD = re.compile(rb"[\w+/-]{16,}")
# Too mixed, or too long, to be a name that somebody chose.
RANDOM_WORD = re.compile(
    rb"(?<![A-Za-z0-9])(?:(?=[a-z0-9]*+[A-Z])(?=[A-Z0-9]*+[a-z])(?=[A-Za-z]*+\d++[A-Za-z]++\d)[A-Za-z0-9]{10,}"
    rb"|(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{20,})"
)
# Public keys, a certificate in base64, and the header of a JSON Web Token.
_PUBLIC = re.compile(
    rb"\bAAAA[\w+/]{40,}|\bage1\w{58,}|\bLS0tLS1CRUdJTiBDRVJUSUZJQ0FURS[\w+/]+" rb"|\beyJ[\w-]+\.(?=[\w-]*\.)"
)
PEM = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----((?>[^-]|-(?!----))*+)-----END [A-Z0-9 ]+-----")
TRUTHS = (b"true", b"false", b"yes", b"no", b"null", b"none")


@dataclass(repr=False, eq=False)
class Value:
    key_path: KeyPath
    text: bytes
    object: str | None = None

    @cached_property
    def name(self) -> str:
        return next((step for step in reversed(self.key_path) if isinstance(step, str)), "")

    @cached_property
    def decodings(self) -> list[bytes]:
        """As it is stored, and with each coat of base64 or compression taken off."""
        found = [self.text]
        while len(found) < _DEPTH and (inner := _decoded(_bare(found[-1]))) and inner.strip():
            found.append(inner)
        with suppress(LimitError):  # `Versions` reports it
            found += unpacked(found[-1])
        return found

    @cached_property
    def forms(self) -> list[bytes]:
        """A newline at the end, or quotes, make no new secret."""
        spellings = (form for each in self.decodings for form in (each.strip(), _bare(each)))
        return list(dict.fromkeys(filter(None, spellings))) or [self.text]

    @property
    def has_secret_name(self) -> bool:
        return bool(_SECRET_NAME.search(self.name))

    @property
    def has_plain_name(self) -> bool:
        return bool(_PLAIN_NAME.search(self.name)) and not self.has_secret_name

    def is_common(self, form: bytes) -> bool:
        """Whether it would be found anywhere by chance."""
        shortest = _SHORT if self.has_plain_name else 6 if form.isdigit() else 4
        return len(form) < shortest or form.lower() in TRUTHS

    def stands_out(self, form: bytes) -> bool:
        """Whether it tells something to find it inside another value."""
        if self.has_plain_name or form.lower() in TRUTHS:
            return False
        return len(form) >= (4 if self.has_secret_name else _SHORT)

    @cached_property
    def parts(self) -> list[bytes]:
        """What may be a secret of its own: an entry of a configuration file, or a URL's password."""
        return [part for part in dict.fromkeys(self._parts(_DEPTH)) if part not in self.forms]

    def _parts(self, depth: int) -> Iterator[bytes]:
        for text in filter(_is_text, self.decodings) if depth else ():
            if depth == _DEPTH and not _decoded(_bare(text)):  # wherever it stands, and under any name
                yield from RANDOM_WORD.findall(_PUBLIC.sub(b"", PEM.sub(b"", text)))
            for path, inner in _entries(text.strip()):
                if inner not in self.forms:
                    part = Value(path, inner)
                    yield from filter(part.stands_out, part.forms)
                    yield from part._parts(depth - 1)

    @property
    def expiries(self) -> list[datetime]:
        """Of the X.509 certificates in it, the earliest first."""
        encoded = [each for each in self.decodings if each.startswith(b"\x30\x82")]
        for text in (each for decoding in self.decodings for each in readings(decoding)):
            bodies = (body for kind, body in PEM.findall(text) if kind.endswith(b"CERTIFICATE"))
            encoded += filter(None, map(_decoded, bodies))
        ends = set()
        for each in encoded:
            from cryptography import x509

            with suppress(ValueError, x509.InvalidVersion):
                ends.add(x509.load_der_x509_certificate(each).not_valid_after_utc)
        return sorted(ends)


def _entries(text: bytes) -> Iterator[Leaf]:
    is_long = b"\n" in text
    if (is_long or text[:1] in b"{[") and not text.startswith(b"-----"):
        trees = [tree for tree in clear_trees(text) if isinstance(tree, Mapping | list)]
        if trees:
            yield from (leaf for tree in trees for leaf in leaves_of(tree))
            return
    for kind, body in PEM.findall(text):
        if not re.search(rb"CERTIFICATE|PUBLIC", kind):
            yield (), b" ".join(body.split())
    text = PEM.sub(b"", text)
    yield from ((("password",), unquote_to_bytes(each)) for each in _LOGIN.findall(text))
    if is_long or re.search(rb"[:=>]", text.rstrip(b"=")):
        yield from ((("password",), each) for each in _NAMED_SECRET.findall(text))
        rest = _ASSIGNMENT.sub(b"", text) if is_long else text
        words = (each for each in _LONG_WORD.findall(rest) if re.search(rb"\d", each))
        yield from (((), each) for each in words)
    if is_long:
        yield from (((name.decode(),), value) for name, value in _ASSIGNMENT.findall(text))
        yield from (((), each) for each in _LONE_WORD.findall(text))


def _bare(text: bytes) -> bytes:
    text = text.strip()
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] and text[0] in b"\"'" else text


def _decoded(text: bytes) -> bytes | None:
    try:
        return binascii.a2b_base64(b"".join(text.split()), strict_mode=True)
    except ValueError:
        return None


def _is_text(data: bytes) -> bool:
    return b"\0" not in data


def text_of(scalar: Scalar) -> bytes:
    if scalar is None:
        return b""
    return to_bytes(scalar).lower() if isinstance(scalar, bool) else to_bytes(scalar)


def nodes_of(node: Node | Comment, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Scalar | Comment]]:
    """Every leaf and comment, also under a key that is repeated."""
    if isinstance(node, Mapping):
        for item in node.items:
            if isinstance(item, Comment):
                yield path, item
            else:
                key = item.key if isinstance(item.key, str | int | float) else "?"
                yield from nodes_of(item.value, (*path, str(key)))
    elif isinstance(node, list):
        index = 0
        for each in node:
            is_comment = isinstance(each, Comment) or (isinstance(each, str) and each.endswith(":comment]"))
            yield from nodes_of(each, path if is_comment else (*path, index))
            index += not is_comment
    elif isinstance(node, Scalar | Comment):
        yield path, node


def leaves_of(tree: Node) -> list[Leaf]:
    return [(path, text_of(each)) for path, each in nodes_of(tree) if not isinstance(each, Comment)]


def values_among(secret: Iterable[Leaf], document: Iterable[Leaf]) -> Iterator[Value]:
    """Without what says which object it is: that is shown anyway, and cannot be changed."""
    known = dict(document)
    kind, *names = (
        known.get(path, b"").decode(errors="replace")
        for path in (("kind",), ("metadata", "namespace"), ("metadata", "name"))
    )
    is_object = bool(kind) and ("apiVersion",) in known
    label = "/".join(filter(None, (kind, *names))) if is_object else None
    for path, text in secret:
        is_naming = is_identity({"kind": kind}, path) or (kind, path) == ("Secret", ("type",))
        if text and not (is_object and is_naming):
            yield Value(path, text, label)


def values_of_file(data: bytes, name: str) -> list[Value]:
    """For one that is secret as a whole. It has key paths only if they cannot be pieces of a secret."""
    if re.search(r"\.(?:ya?ml|json)\b", name) or b"apiVersion" in data:
        trees = [tree for tree in clear_trees(data) if tree is not None]
        if trees and all(isinstance(tree, Mapping) for tree in trees):
            return [value for leaves in map(leaves_of, trees) for value in values_among(leaves, leaves)]
    lines = [line for line in data.splitlines() if line.strip() and not line.lstrip().startswith(b"#")]
    variables = [match for line in lines if (match := _VARIABLE.fullmatch(line))]
    if len(variables) == len(lines) and (len(lines) > 1 or (lines and "env" in name)):
        return [Value((each[1].decode(),), each[2]) for each in variables]
    return [Value((), data)] if data else []
