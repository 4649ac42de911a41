"""What a write changed in an object, for the history: paths that are known to be public, and no values."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import islice, zip_longest
from typing import Any

from keyhaul.apply.ignored_fields import with_live_values
from keyhaul.apply.secret_paths import SECRET_KEY, Patterns, pattern_of
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.errors import KeyPath, format_key_path
from keyhaul.kube.client import FIELD_MANAGER
from keyhaul.model import SECRET, Object, ObjectId, dig
from keyhaul.problems import shortened, storable
from keyhaul.redact import MASK, Redactor
from keyhaul.tree.targets import Target
from keyhaul.yamlio.objects import leaves

_MOST_PATHS = 1000
_BOOKKEEPING = {"managedFields", "resourceVersion", "generation", "uid", "creationTimestamp", "namespace"}
_OWN_MANAGERS = (FIELD_MANAGER, "helm")
_WORD = re.compile(r"[^\W_]+")
_ABSENT = object()


@dataclass(frozen=True)
class Edit:
    fields: tuple[str, ...] = ()
    is_drift: bool = False
    """It was declared as before, so someone else had changed or deleted it."""
    managers: tuple[str, ...] = ()
    """Those who had set the fields."""
    is_only_a_cause: bool = False
    """The drift was found, and what became of it is told otherwise: by an error, or by a new revision."""
    is_gone: bool = False


def edit_of(
    target: Target, before: Object | None, after: Object, known: Patterns | None, drifted: Object | None
) -> Edit:
    """`known` is where it has held secrets. `drifted` has its metadata as someone else had left it."""
    paths = changed_paths(before, after) if before else []
    fields = _texts(_shown(target, path, known) for path in paths)
    return Edit(fields, drifted is not None, managers_of(drifted, paths) if drifted else ())


def refused_repair(
    target: Target, seen: Object | None, live: Object | None, known: Patterns | None
) -> Edit | None:
    """`seen` is the metadata that the plan had. None unless the object has certainly drifted."""
    if seen is None:
        return Edit(is_drift=True, is_only_a_cause=True, is_gone=True)
    if not (live and (paths := drifted_paths(live, with_live_values(target, live)))):
        return None
    fields = _texts(_shown(target, path, known) for path in paths)
    return Edit(fields, True, managers_of(live, paths), is_only_a_cause=True)


def drifted_paths(live: Object, declared: Object) -> list[KeyPath]:
    """Without the server's word on it. The server respells values, so only others' and missing ones count."""

    def walk(found: Any, wanted: Any, path: KeyPath) -> Iterator[KeyPath]:
        if isinstance(wanted, dict) and (found is _ABSENT or isinstance(found, dict)):
            present = found if isinstance(found, dict) else {}
            for key, each in wanted.items():
                yield from walk(present.get(key, _ABSENT), each, (*path, key))
        elif isinstance(wanted, list) and isinstance(found, list):
            for index, (item, each) in _paired(found, wanted):
                yield from walk(item, each, (*path, index)) if each is not _ABSENT else ()
        elif bool(wanted) if found is _ABSENT else found != wanted and managers_of(live, [path]):
            yield path

    return list(islice(walk(_content(live), _content(declared), ()), _MOST_PATHS))


def _content(body: Object) -> Object:
    metadata = {key: each for key, each in body.get("metadata", {}).items() if key not in _BOOKKEEPING}
    return {**body, "metadata": metadata, "status": None}


def changed_paths(before: Object, after: Object) -> list[KeyPath]:
    return list(islice(_differences(_content(before), _content(after), ()), _MOST_PATHS))


def _differences(old: Any, new: Any, path: KeyPath) -> Iterator[KeyPath]:
    if old == new:
        return
    if len(path) <= 2:  # the first label, or a Secret's first key, is named like any other
        old, new = ({} if each is _ABSENT and dict in map(type, (old, new)) else each for each in (old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**new, **old}:
            yield from _differences(old.get(key, _ABSENT), new.get(key, _ABSENT), (*path, key))
    elif isinstance(old, list) and isinstance(new, list):
        for index, pair in _paired(old, new):
            yield from _differences(*pair, (*path, index))
    else:
        yield path


def _paired(old: list[Any], new: list[Any]) -> Iterator[tuple[int, tuple[Any, Any]]]:
    """By name where the items have one, or an insertion would seem to change all that follow it."""
    was, now = ([str(dig(each, "name") or "") for each in items] for items in (old, new))
    if set(was) == set(now) or not all(all(names) and len({*names}) == len(names) for names in (was, now)):
        yield from enumerate(zip_longest(old, new, fillvalue=_ABSENT))
        return
    left = dict(zip(was, enumerate(old), strict=True))
    for index, name in enumerate(now):
        yield index, (left.pop(name, (0, _ABSENT))[1], new[index])
    yield from ((index, (item, _ABSENT)) for index, item in left.values())


def _shown(target: Target, path: KeyPath, known: Patterns | None) -> KeyPath:
    """It ends at a secret value or key. A key that Git does not declare may be a secret of earlier."""
    mask, declared = target.manifest.mask, target.body
    is_data = target.id.type == SECRET and path[0] == "data"
    for end, step in enumerate(path, 1):
        here = {path[:end], ("stringData", *path[1:end])} if is_data else {path[:end]}
        if here & mask.keys:
            return (*path[: end - 1], MASK)
        try:
            declared = declared[step]  # type: ignore[index]
        except (LookupError, TypeError):
            is_safe = end == 1 or isinstance(step, int) or not _may_be_secret(path[:end], known)
            if not is_safe or mask.hides(path[: end - 1]):
                return (*path[: end - 1], MASK)
            declared = {}
        if (here & mask.values or () in mask.values) and not (is_data and end == 1):
            return path[:end]
    return path


def _may_be_secret(path: KeyPath, known: Patterns | None) -> bool:
    if known is None:
        return True
    wanted = pattern_of(path)
    return any(each in ((*wanted[:-1], SECRET_KEY), wanted[: len(each)]) for each in known)


def managers_of(live: Object, paths: list[KeyPath]) -> tuple[str, ...]:
    """The latest first. A writer that only removes a field leaves no trace."""
    entries = sorted(dig(live, "metadata", "managedFields") or (), key=lambda each: each.get("time") or "")
    found = (
        shortened(storable(str(each.get("manager"))), 128)
        for each in reversed(entries)
        if each.get("manager") not in _OWN_MANAGERS
        and any(_has_field(each.get("fieldsV1") or {}, path) for path in paths)
    )
    return tuple(dict.fromkeys(found))


def _has_field(fields: Object, path: KeyPath) -> bool:
    if not path:
        return True
    if isinstance(path[0], int):
        below = [each for key, each in fields.items() if key[:2] in ("k:", "v:", "i:")]
    else:
        below = [fields[key]] if (key := f"f:{path[0]}") in fields else []
    # A field with nothing below it is owned whole.
    return any(not each or _has_field(each, path[1:]) for each in below)


def _texts(paths: Iterator[KeyPath]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(shortened(storable(format_key_path(each)), 200) for each in paths))


def release_edits(
    versions: Mapping[ObjectId, tuple[Object | None, Object]],
    public: Callable[[str], str],
    *,
    is_drift: bool,
    is_refused: bool = False,
) -> Iterator[tuple[ObjectId, str, bool, Edit]]:
    """Each object that differs, with its apiVersion, and whether it is new."""
    for object_id, (before, after) in versions.items():
        paths = (drifted_paths if is_refused else changed_paths)(before, after) if before else []
        if paths or not before:
            shown = (tuple(x if isinstance(x, int) else public(str(x)) for x in path) for path in paths)
            managers = managers_of(before, paths) if before and is_drift else ()
            edit = Edit(_texts(shown), is_drift, managers, is_refused, is_gone=is_drift and not before)
            yield object_id, str(after.get("apiVersion")), not before, edit


def public_words(inputs: Inputs, redactor: Redactor, *more: str) -> Callable[[str], str]:
    """A chart can make a name or a key of a secret. So one is shown only if public text has all its words."""
    public = inputs.decoy if inputs.has_secrets else inputs
    texts = [*more, "data metadata spec labels annotations"]
    if public:
        texts += (data.decode(errors="ignore") for data in public.chart.members.values())
        for part in (public.values, *public.post_renderers):
            texts += (f"{' '.join(map(str, path))} {value}" for path, value in leaves(part))
    return made_of(texts, redactor)


def made_of(texts: Iterable[str], redactor: Redactor) -> Callable[[str], str]:
    """Masks what has a word that these public texts lack."""
    words = set(_WORD.findall(" ".join(texts)))
    return cache(lambda x: x if words.issuperset(_WORD.findall(x)) and not redactor.finds(x) else MASK)
