"""Finds values that were encrypted, and that an edit or a merge would store in clear."""

from collections.abc import Sequence

from keyhaul.authoring.refusals import copy_errors, out_of_reach, unless_allowed
from keyhaul.errors import InputError, KeyhaulError, format_key_path
from keyhaul.secrets.sops.copies import Copy, clear_copies, named_leaves
from keyhaul.secrets.sops.decrypt import context_of
from keyhaul.secrets.sops.envelope import to_bytes
from keyhaul.secrets.sops.selection import Leaf, Rule, leaves_of
from keyhaul.yamlio.tree import Mapping

Version = tuple[list[Mapping], Rule]


def refuse_exposure(
    old: list[Mapping],
    new: list[Mapping],
    rule: Rule,
    allow_clear: bool,
    aliased: Sequence[KeyhaulError] = (),
    *,
    only_new: bool = False,
) -> list[KeyhaulError]:
    """Gives as warnings what `allow_clear` lets pass. `only_new` passes over copies that `old` has too."""
    before, after = [(old, rule)], (new, rule)
    bare = exposed(before, after)
    if bare and not allow_clear:
        raise InputError(
            f"this value was encrypted, but the file's {rule.name} would now leave it in clear",
            line=bare[0].line,
            key_path=bare[0].path,
            details=[f"so too {format_key_path(leaf.path)}" for leaf in bare[1:10]],
            hint=f"the rule is {rule.pattern}; restore the key's name, or pass --allow-clear",
        )
    message = "a value that was encrypted is stored here in clear"
    leaks = copy_errors(
        (newly_copied if only_new else copied)(before, after),
        [*aliased, *(KeyhaulError(message, key_path=leaf.path) for leaf in bare)],
    )
    return unless_allowed([*leaks, *out_of_reach(new, rule, old)], allow_clear)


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
