"""What a rule leaves readable although it looks secret, and what the API server would reject in a Secret."""

from collections.abc import Iterator

from keyhaul.errors import InputError, KeyhaulError, KeyPath
from keyhaul.secrets.sops.selection import Leaf, Rule, leaves_of
from keyhaul.yamlio.tree import MERGE_KEY, Comment, Mapping, Node

USUAL_RULE = "the usual rule is encrypted_regex: ^(data|stringData)$"
_DATA_FIELDS = ("data", "stringData")


def exposure_warnings(document: Mapping, rule: Rule) -> Iterator[KeyhaulError]:
    leaves = list(leaves_of(document, rule))
    if not rule.reads_comments:  # there, comments in clear are the point
        encrypted = {leaf.path[:end] for leaf in leaves if leaf.selected for end in range(len(leaf.path) + 1)}
        yield from _clear_comments(document, (), rule, encrypted)
    secrets = dict(_secrets(document, ()))
    yield from _clear_data(set(secrets), leaves, rule)
    for path, secret in secrets.items():
        yield from _not_strings(secret, path)


def _clear_comments(node: Node, path: KeyPath, rule: Rule, encrypted: set[KeyPath]) -> Iterator[KeyhaulError]:
    """A comment is encrypted with its container, so one at the key that the rule matches is not."""
    if isinstance(node, list) and path in encrypted:
        for index, child in enumerate(item for item in node if not isinstance(item, Comment)):
            yield from _clear_comments(child, (*path, index), rule, encrypted)
    if not isinstance(node, Mapping) or path not in encrypted:
        return
    if rule.encrypts(any(isinstance(step, str) and rule.marks_key(step) for step in path)):
        return
    commented = False
    for item in node.items:
        if isinstance(item, Comment):
            commented = commented or bool(item.text.strip())
            continue
        below = (*path, str(item.key))
        if commented and below in encrypted and rule.marks_key(str(item.key)):
            yield InputError(
                "the comment at this key stays in clear, though the value is encrypted",
                line=item.line,
                key_path=below,
                hint="remove the comment if it holds a secret",
            )
        yield from _clear_comments(item.value, below, rule, encrypted)
        commented = False


def _secrets(node: Node, path: KeyPath) -> Iterator[tuple[KeyPath, Mapping]]:
    """At any depth, as in a List."""
    if isinstance(node, list):
        for index, child in enumerate(item for item in node if not isinstance(item, Comment)):
            yield from _secrets(child, (*path, index))
    elif isinstance(node, Mapping) and node.get("kind") == "Secret":
        yield path, node
    elif isinstance(node, Mapping):
        for entry in node.entries():
            yield from _secrets(entry.value, (*path, str(entry.key)))


def _clear_data(secrets: set[KeyPath], leaves: list[Leaf], rule: Rule) -> Iterator[KeyhaulError]:
    for leaf in leaves:
        if not leaf.selected and any(
            step in _DATA_FIELDS and leaf.path[:index] in secrets for index, step in enumerate(leaf.path)
        ):
            yield InputError(
                f"the {rule.name} leaves this value of a Secret in clear",
                line=leaf.line,
                key_path=leaf.path,
                hint=USUAL_RULE,
            )


def _not_strings(secret: Mapping, path: KeyPath) -> Iterator[KeyhaulError]:
    for field in _DATA_FIELDS:
        values = secret.get(field)
        for entry in values.entries() if isinstance(values, Mapping) else ():
            if not isinstance(entry.value, str) and entry.key != MERGE_KEY:
                yield InputError(
                    "the value is not a string, as a Secret's must be",
                    line=entry.line,
                    key_path=(*path, field, str(entry.key)),
                    hint="quote it",
                )
