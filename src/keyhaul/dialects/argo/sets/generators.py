"""Runs an ApplicationSet's generators, each of which gives sets of parameters, and joins what they give."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from keyhaul import limits
from keyhaul.build.schema import Spec
from keyhaul.build.selector import LabelSelector
from keyhaul.dialects.argo.sets.from_clusters import from_clusters
from keyhaul.dialects.argo.sets.from_git import from_git
from keyhaul.dialects.argo.sets.parameters import flattened, maps_in, overlaid, text_of
from keyhaul.dialects.argo.sets.run import Run
from keyhaul.errors import InputError, KeyPath, LimitError
from keyhaul.model import Object, dig
from keyhaul.yamlio.objects import leaves

_JOINING = ("matrix", "merge")
_KINDS = ("list", "clusters", "git", "scmProvider", "pullRequest", *_JOINING)
_DEEPEST = 2


class List(Spec, frozen=True):
    elements: tuple[Object, ...] = ()
    elements_yaml: str = ""
    template: Object = msgspec.field(default_factory=dict)


class _Matrix(Spec, frozen=True):
    generators: tuple[Object, ...] = ()
    template: Object = msgspec.field(default_factory=dict)


class _Merge(_Matrix, frozen=True):
    merge_keys: tuple[str, ...] = ()


def generated(run: Run, generator: Object, where: str) -> Iterator[tuple[list[Object], Any]]:
    """For each kind that it names: the parameters, and that generator's own part of the template."""
    for kind in _kinds_of(generator, where):
        yield _sets_of(run, generator, kind, where, 0), dig(generator, kind, "template")


def is_filled_in(path: KeyPath) -> bool:
    """Whether a field of the spec ends up in Applications. The others only say where to find something."""
    path = tuple(str(step).casefold() for step in path)
    if path[:1] != ("generators",):
        return path[:1] in (("template",), ("templatepatch",))
    if path[2:3] and path[2] in _JOINING:
        return is_filled_in(path[3:])
    return path[2:3] == ("list",) or path[3:4] in (("values",), ("template",))


def _kinds_of(generator: Object, where: str) -> list[str]:
    kinds = [kind for kind, value in generator.items() if value is not None and kind != "selector"]
    if others := [kind for kind in kinds if kind not in _KINDS]:
        raise InputError(
            "not supported: keyhaul does not have this generator",
            key_path=(where, others[0]),
            hint="put its parameters into a list or into files in Git",
        )
    if not kinds:
        raise InputError(f"it needs one of {', '.join(_KINDS)}", key_path=(where,))
    return sorted(kinds, key=_KINDS.index)


def _sets_of(run: Run, generator: Object, kind: str, where: str, depth: int) -> list[Object]:
    selector = run.read(generator.get("selector"), LabelSelector, f"{where}.selector")
    written, where = generator[kind], f"{where}.{kind}"
    if not isinstance(written, dict):
        raise InputError("this must be a map", key_path=(where,))
    if kind in _JOINING:
        if depth == _DEEPEST:
            raise InputError("Argo CD nests matrix and merge only once", key_path=(where,))
        sets = (_matrix if kind == "matrix" else _merge)(run, written, where, depth + 1)
    elif kind in ("pullRequest", "scmProvider"):
        from keyhaul.dialects.argo.sets.from_hosts import from_pull_requests, from_repositories

        sets = (from_pull_requests if kind == "pullRequest" else from_repositories)(run, written, where)
    else:
        sets = {"list": _from_list, "git": from_git, "clusters": from_clusters}[kind](run, written, where)
    _check_size(sets, where)
    sets = sets if selector.is_empty else [each for each in sets if selector.matches(flattened(each))]
    if not sets and kind != "pullRequest" and not (kind in _JOINING and _has_pull_requests(written)):
        run.notes.has_idle_generator = True
    return sets


def _has_pull_requests(joining: Object) -> bool:
    return any("pullRequest" in path for path, _ in leaves(joining))


def _check_size(sets: list[Object], where: str) -> None:
    if len(sets) > limits.UNITS:
        raise LimitError(f"it gives more than {limits.UNITS:,} sets of parameters", key_path=(where,))


def _from_list(run: Run, written: Object, where: str) -> list[Object]:
    listed = run.read(written, List, where)
    more = maps_in(listed.elements_yaml) if listed.elements_yaml.strip() else []
    return [*(listed.elements if run.templates.is_go else map(flattened, listed.elements)), *more]


def _inner(run: Run, generator: Object, where: str, depth: int) -> list[Object]:
    kind, *others = _kinds_of(generator, where)
    if others:
        raise InputError("inside matrix or merge, an entry names only one generator", key_path=(where,))
    return _sets_of(run, generator, kind, where, depth)


def _matrix(run: Run, written: Object, where: str, depth: int) -> list[Object]:
    spec = run.read(written, _Matrix, where)
    if len(spec.generators) != 2:
        raise InputError("it needs exactly two generators", key_path=(where,))
    first, second = spec.generators
    rows, place = _inner(run, first, f"{where}.generators[0]", depth), f"{where}.generators[1]"
    _kinds_of(second, place)
    sets: list[Object] = []
    known: dict[str, list[Object]] = {}
    for row, generator in zip(rows, _interpolated(run, second, rows, place), strict=True):
        if (key := repr(generator)) not in known:
            known[key] = _inner(run, generator, place, depth)
        sets += (
            overlaid(each, row) if run.templates.is_go else _joined(row, each, where) for each in known[key]
        )
        _check_size(sets, where)
    return sets


def _joined(first: Object, second: Object, where: str) -> Object:
    joined = {key: text_of(each) for key, each in first.items()}
    for key, each in second.items():
        if joined.setdefault(key, text_of(each)) != text_of(each):
            error = InputError(
                "its two generators give one parameter different values",
                key_path=(where,),
                hint="rename it in one of them; a Git generator has pathParamPrefix",
            )
            error.words = error.details = (key,)
            raise error
    return joined


def _interpolated(run: Run, generator: Object, rows: list[Object], where: str) -> list[Object]:
    """The second generator of a matrix is a template over the parameters of the first.

    Its own selector is not. Its `values` may be meant for its own parameters, so they are only tried.
    """
    some, values = [each for each in rows if each], list[dict[str, str]]()

    def without_values(entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        return {kind: of_kind(kind, each) for kind, each in entry.items()}

    def of_kind(kind: str, spec: Any) -> Any:
        if kind == "selector" or not isinstance(spec, dict):
            return spec
        spec = {key: each for key, each in spec.items() if key != "template"}
        if kind in _JOINING and isinstance(spec.get("generators"), list):
            spec["generators"] = list(map(without_values, spec["generators"]))
        elif isinstance(spec.get("values"), dict):
            values.append(spec["values"])
            spec["values"] = _Later(len(values) - 1)
        return spec

    copies = run.templates.fill(without_values(generator | {"selector": None}), some, where)
    tried = [
        {
            key: run.templates.fill_or_keep(text, some, where)
            for key, text in each.items()
            if isinstance(text, str)
        }
        for each in values
    ]

    def with_values(part: Any, index: int) -> Any:
        if isinstance(part, _Later):
            return values[part] | {key: texts[index] for key, texts in tried[part].items()}
        if isinstance(part, dict):
            return {key: with_values(each, index) for key, each in part.items()}
        return [with_values(each, index) for each in part] if isinstance(part, list) else part

    filled = (with_values(each, index) for index, each in enumerate(copies))
    return [next(filled) | {"selector": generator.get("selector")} if each else generator for each in rows]


class _Later(int):
    """Stands for the `values` of one generator."""


def _merge(run: Run, written: Object, where: str, depth: int) -> list[Object]:
    spec = run.read(written, _Merge, where)
    if len(spec.generators) < 2 or not spec.merge_keys:
        raise InputError("it needs mergeKeys, and two or more generators", key_path=(where,))
    merged: dict[str, Object] = {}
    for index, generator in enumerate(spec.generators):
        place = f"{where}.generators[{index}]"
        was_idle, sets = run.notes.has_idle_generator, _inner(run, generator, place, depth)
        if index:  # it only amends what the first gives
            run.notes.has_idle_generator = was_idle
        by_key = {json.dumps([*map(each.get, spec.merge_keys)], sort_keys=True): each for each in sets}
        if len(by_key) < len(sets):
            raise InputError(
                "two of its sets of parameters are equal in all mergeKeys",
                key_path=(place,),
                hint="with goTemplate, a key cannot be nested" if run.templates.is_go else None,
            )
        if index == 0:
            merged = by_key
        for key in merged.keys() & by_key.keys() if index else ():
            merged[key] = (
                overlaid(merged[key], by_key[key]) if run.templates.is_go else merged[key] | by_key[key]
            )
    return list(merged.values())
