"""Finds values that were encrypted, and that an edit or a merge would store in clear."""

from collections.abc import Sequence

from keyhaul.secrets.sops.copies import Copy, clear_copies, named_leaves
from keyhaul.secrets.sops.decrypt import context_of
from keyhaul.secrets.sops.envelope import to_bytes
from keyhaul.secrets.sops.selection import Leaf, Rule, leaves_of
from keyhaul.yamlio.tree import Mapping

Version = tuple[list[Mapping], Rule]


def exposed(before: Sequence[Version], after: Version) -> list[Leaf]:
    """New clear values with the content, or the key, of an encrypted one that is gone from its place."""
    places = {context_of(leaf.path) for leaf in _leaves([after]) if leaf.selected}
    kept = {_identity(leaf) for leaf in _leaves([after]) if leaf.selected}
    gone = [leaf for leaf in _leaves(before) if leaf.selected and _identity(leaf) not in kept]
    values = {to_bytes(leaf.value) for leaf in gone}
    keys = {_last_key(leaf) for leaf in gone if context_of(leaf.path) not in places}
    public_places = {context_of(leaf.path) for leaf in _leaves(before) if not leaf.selected}
    return [
        leaf
        for leaf in _newly_clear(before, after)
        if to_bytes(leaf.value) in values
        or (_last_key(leaf) in keys and context_of(leaf.path) not in public_places)
    ]


def copied(before: Sequence[Version], after: Version) -> list[Copy]:
    """Clear text that holds an encrypted value, or that is new and holds one which was encrypted before."""
    kept = {_identity(leaf) for leaf in _leaves([after]) if leaf.selected}
    earlier = (
        named for documents, rule in before for each in documents for named in named_leaves(each, rule)
    )
    gone = [named for named in earlier if _identity(named.leaf) not in kept]
    current = clear_copies(*after)
    known = {copy.place.text for copy in current} | _holders(before)
    return current + [copy for copy in clear_copies(*after, earlier=gone) if copy.place.text not in known]


def newly_copied(before: Sequence[Version], after: Version) -> list[Copy]:
    known = _holders(before)
    return [copy for copy in copied(before, after) if copy.place.text not in known]


def _holders(versions: Sequence[Version]) -> set[str]:
    return {copy.place.text for version in versions for copy in clear_copies(*version)}


def _newly_clear(before: Sequence[Version], after: Version) -> list[Leaf]:
    public = {_identity(leaf) for leaf in _leaves(before) if not leaf.selected}
    return [leaf for leaf in _leaves([after]) if not leaf.selected and _identity(leaf) not in public]


def _leaves(versions: Sequence[Version]) -> list[Leaf]:
    return [leaf for documents, rule in versions for each in documents for leaf in leaves_of(each, rule)]


def _identity(leaf: Leaf) -> tuple[str, bytes]:
    return context_of(leaf.path), to_bytes(leaf.value)


def _last_key(leaf: Leaf) -> str:
    return next(step for step in reversed(leaf.path) if isinstance(step, str))
