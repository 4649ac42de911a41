"""Tells which entry, item or document of one version is which of another."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from keyhaul.authoring.trees import content
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping, Node


@dataclass(repr=False)
class Member:
    step: str | int
    """Its key or index."""
    value: Node
    comments: list[Comment]
    is_sure: bool = True
    """False if only its position suggests which one it is. Then it is merged whole or not at all."""


Members = dict[Hashable, Member]


def split(items: Sequence[Node | Comment | MapEntry]) -> tuple[list[Member], list[Comment]]:
    """Each member with the comments before it, and the comments after the last."""
    members: list[Member] = []
    comments: list[Comment] = []
    for item in items:
        if isinstance(item, Comment):
            comments.append(item)
            continue
        step, value = (str(item.key), item.value) if isinstance(item, MapEntry) else (len(members), item)
        members.append(Member(step, value, comments))
        comments = []
    return members, comments


def by_key(members: list[Member]) -> Members:
    seen: Counter[str | int] = Counter()
    keyed: Members = {}
    for member in members:
        seen[member.step] += 1  # JSON, dotenv and INI may repeat a key
        keyed[member.step, seen[member.step]] = member
    return keyed


def by_name_or_position(base: list[Member], *sides: list[Member]) -> list[Members]:
    versions = [base, *sides]
    named = [{_name(member.value): member for member in version} for version in versions]
    if all(None not in each and len(each) == len(all_) for each, all_ in zip(named, versions, strict=True)):
        return named
    return [dict(enumerate(base)), *(_aligned(base, side) for side in sides)]


def _name(node: Node) -> Hashable:
    if not isinstance(node, Mapping):
        return None
    if isinstance(metadata := node.get("metadata"), Mapping) and "name" in metadata:
        return tuple(map(content, (node.get("kind"), metadata.get("namespace"), metadata.get("name"))))
    return content(node.get("name"))


def _aligned(base: list[Member], side: list[Member]) -> Members:
    """A member is known by its index in `base`, and a new one by the gap that it went into."""
    old, new = ([content(member.value) for member in version] for version in (base, side))
    blocks = SequenceMatcher(None, old, new).get_opcodes()
    origin: dict[int, Hashable] = {}
    left: dict[Hashable, list[int]] = defaultdict(list)
    for tag, start, end, side_start, side_end in blocks:
        if tag == "equal":
            origin.update(zip(range(side_start, side_end), range(start, end), strict=True))
        else:
            for index in range(start, end):
                left[old[index]].append(index)
    for index, value in enumerate(new):
        if index not in origin and left[value]:
            origin[index] = left[value].pop(0)  # moved
    taken = set(origin.values())
    for _, start, end, side_start, side_end in blocks:
        gone = [index for index in range(start, end) if index not in taken]
        come = [index for index in range(side_start, side_end) if index not in origin]
        for number, index in enumerate(come):
            origin[index] = gone[number] if number < len(gone) else (end, number - len(gone))
            side[index].is_sure = len(gone) == len(come)
    return {origin[index]: member for index, member in enumerate(side)}


def merged_order(base: Members, ours: Members, theirs: Members) -> list[Hashable]:
    """The order of the side that changed it, with the other side's additions after their neighbours."""
    is_reordered = [each for each in ours if each in base] != [each for each in base if each in ours]
    shared = [[each for each in side if each in ours and each in theirs] for side in (ours, theirs)]
    leading, other = (theirs, ours) if shared[0] != shared[1] and not is_reordered else (ours, theirs)
    followers: dict[Hashable, list[Hashable]] = defaultdict(list)
    neighbour: Hashable = None
    for identity in other:
        if identity in leading:
            neighbour = identity
        else:
            followers[neighbour].append(identity)
    order: list[Hashable] = []
    waiting = followers[None]
    for identity in leading:
        if identity in other:
            order += waiting
            waiting = followers[identity]
        order.append(identity)
    return order + waiting
