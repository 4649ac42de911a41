"""Which leaves a file's rule encrypts. The rule decides, never the look of a value."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from keyhaul.errors import KeyPath
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.yamlio.tree import Comment, Mapping, Node, Revealed, Scalar

RULE_NAMES = (
    "unencrypted_suffix",
    "encrypted_suffix",
    "unencrypted_regex",
    "encrypted_regex",
    "unencrypted_comment_regex",
    "encrypted_comment_regex",
)
_LONG_KEY = 256


class Rule(NamedTuple):
    """A key or a comment that matches marks its whole subtree."""

    name: str
    pattern: str

    @property
    def reads_comments(self) -> bool:
        return "comment" in self.name

    @property
    def is_for_manifests(self) -> bool:
        return self.name == "encrypted_regex" and "stringData" in self.pattern

    def marks_key(self, key: str) -> bool:
        if self.name.endswith("suffix"):
            return key.endswith(self.pattern)
        search = _matches_again if len(key) < _LONG_KEY else matches
        return not self.reads_comments and search(self.pattern, key)

    def marks_comment(self, text: str) -> bool:
        return self.reads_comments and matches(self.pattern, text)

    def encrypts(self, marked: bool) -> bool:
        return marked == self.name.startswith("encrypted")


DEFAULT_RULE = Rule("unencrypted_suffix", "_unencrypted")


class Leaf(NamedTuple):
    path: KeyPath
    value: Scalar
    line: int | None
    selected: bool


def leaves_of(document: Node, rule: Rule) -> Iterator[Leaf]:
    """The values of a clear or still encrypted tree, in the MAC's order. Nulls and empty text are none."""
    return _leaves(document, rule, (), None, False)


def _leaves(node: Node, rule: Rule, path: KeyPath, line: int | None, marked: bool) -> Iterator[Leaf]:
    governed, index = marked, 0
    if isinstance(node, Mapping):
        for entry in node.items:
            if isinstance(entry, Comment):
                governed = governed or _is_marker(entry, rule)
                continue
            key = entry.key if isinstance(entry.key, str | int) else "?"
            below = governed or rule.marks_key(str(key))
            yield from _leaves(entry.value, rule, (*path, str(key)), entry.line or line, below)
            governed = marked
    elif isinstance(node, list):
        for item in node:
            if isinstance(item, Comment):
                governed = governed or _is_marker(item, rule)
            elif not (isinstance(item, str) and item.startswith(MARKER) and item.endswith("type:comment]")):
                yield from _leaves(item, rule, (*path, index), line, governed)
                governed, index = marked, index + 1
    elif node is not None and node != "":
        yield Leaf(path, node.value if isinstance(node, Revealed) else node, line, rule.encrypts(marked))


def _is_marker(comment: Comment, rule: Rule) -> bool:
    return not comment.text.startswith(MARKER) and rule.marks_comment(comment.text)


def matches(pattern: str, text: str) -> bool:
    """As in sops, a regex that does not compile matches nothing."""
    search = _compiled(pattern)
    return not isinstance(search, str) and search(text.encode(errors="replace")) is not None


# The same few keys stand in every file, and sops never encrypts a key.
_matches_again = lru_cache(maxsize=4096)(matches)


def regex_problem(pattern: str) -> str | None:
    search = _compiled(pattern)
    return search if isinstance(search, str) else None


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Callable[[bytes], object] | str:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        search: Callable[[bytes], object] = re2.compile(pattern.encode(errors="replace"), options).search
    except re2.error as error:
        reason = error.args[0]
        return (reason.decode(errors="replace") if isinstance(reason, bytes) else str(reason)).split(":")[0]
    return search
