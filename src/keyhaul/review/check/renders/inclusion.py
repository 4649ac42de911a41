"""Manifests that nothing includes."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

from msgspec import structs

from keyhaul.build.ksops import is_ksops
from keyhaul.build.kustomize.references import Role
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.fluxv1.config import find_config
from keyhaul.errors import KeyhaulError
from keyhaul.model import dig
from keyhaul.review.check.findings import Code, Finding, finding
from keyhaul.review.check.renders.places import Places
from keyhaul.review.layout import Layout, LayoutTarget
from keyhaul.review.paths import folders_above
from keyhaul.secrets.stand_in import holds_stand_in

_MANY = 3
_LISTS = ("resources", "generators", "patches", "files", "secretFrom")
_OR_IGNORE = "; if it is not meant for the cluster, list it in .sourceignore"


def files_read(renders: Sequence[Rendered]) -> set[str]:
    """A hub's render knows what its spokes have read."""
    return {stored.path for each in renders if not each.visit for stored in each.context.synced.looked_at()}


def not_included(layout: Layout, renders: Sequence[Rendered]) -> Iterator[Finding]:
    """Many in one folder, such as a vendored copy, are one finding."""
    by_folder: dict[str, list[Finding]] = {}
    for each in _left_out(layout, renders):
        by_folder.setdefault(posixpath.dirname(each.file), []).append(each)
    for first, *others in by_folder.values():
        if len(others) < _MANY:
            yield from (first, *others)
        else:
            message = f"nothing includes this manifest, nor {len(others)} more beside it"
            yield structs.replace(first, message=message, details=tuple(each.file for each in others))


def _left_out(layout: Layout, renders: Sequence[Rendered]) -> Iterator[Finding]:
    read, units = files_read(renders), [unit for each in renders for unit in each.own_units]
    roots = [
        LayoutTarget(folder, "") for unit in units if not unit.id for folder in _resolved(layout, unit.name)
    ]
    own = [
        target
        for unit in units
        if unit.declared_by and any("//" not in each.file for each in unit.manifests)
        for target in layout.targets_of(unit.declared_by.body, unit.declared_by.file)
    ]
    built = {folder for folder, each in layout.kustomizations.items() if each.file in read}
    inside = built | {each.folder for each in (*roots, *own)}
    siblings = Counter(map(posixpath.dirname, {each.folder for each in (*own, *layout.targets)}))
    among = {parent for each in own if (parent := posixpath.dirname(each.folder)) and siblings[parent] > 1}
    targets, declared = _by_folder({*roots, *own, *layout.targets}), _Declared(own)
    declaring = {place for each in layout.targets for place in (each.file, *folders_above(each.file))}
    is_known = cache(partial(_is_known, layout))
    for path in (*layout.kustomizations, *layout.manifests):
        file = layout.kustomizations[path].file if path in layout.kustomizations else path
        if file in read or path in layout.used:
            continue
        above, enclosing = set(folders_above(path)), layout.enclosing(path)
        is_other_cluster = path in declaring or enclosing is not None
        if not (above & inside or (above & among and not is_other_cluster)):
            continue
        around = (each for folder in (path, *above) for each in targets.get(folder, ()))
        is_unbuilt = enclosing is not None and enclosing not in built
        if is_unbuilt or any(layout.is_scanned(path, each) for each in around):
            continue  # what leaves out the kustomization above it is the one cause
        if enclosing is not None and not is_known(enclosing):
            continue
        if not _has_other_purpose(layout, path, built, read):
            yield finding(
                Code.NOT_INCLUDED,
                file,
                Places(layout.files).first_line(file),
                f"nothing includes this {'manifest' if file == path else 'kustomization'}",
                _fix(layout, path, declared) + _OR_IGNORE,
            )


def _by_folder(targets: Iterable[LayoutTarget]) -> dict[str, list[LayoutTarget]]:
    """Those of one folder differ only in whether they recurse."""
    found: dict[str, list[LayoutTarget]] = {}
    for each in {each._replace(file="") for each in targets}:
        found.setdefault(each.folder, []).append(each)
    return found


class _Declared:
    """Finds the file of the first unit that lies around a path."""

    def __init__(self, targets: Sequence[LayoutTarget]) -> None:
        last_first = list(enumerate(targets))[::-1]
        self._flat = {each.folder: (at, each.file) for at, each in last_first if not each.is_recursive}
        self._parents = {posixpath.dirname(each.folder): (at, each.file) for at, each in last_first}

    def flat_around(self, path: str) -> str:
        return _first_above(self._flat, path)

    def beside(self, path: str) -> str:
        return _first_above(self._parents, path)


def _first_above(files: dict[str, tuple[int, str]], path: str) -> str:
    return min((files[each] for each in (path, *folders_above(path)) if each in files), default=(0, ""))[1]


def _resolved(layout: Layout, path: str) -> list[str]:
    with suppress(KeyhaulError):
        return [layout.files.resolve(path)]
    return []


def _is_known(layout: Layout, folder: str) -> bool:
    """What a kustomization lists is not, if it is broken, or if no key opens it or its generators."""
    own = layout.kustomizations[folder]
    configs = [own.file, *(use.path for use in own.uses if use.role is Role.PLUGINS)]
    documents = [layout.documents(path) for path in configs if path not in layout.folders]
    lists = [dig(each, name) for file in documents for each in file for name in _LISTS]
    return all(documents) and not holds_stand_in(lists)


def _has_other_purpose(layout: Layout, path: str, built: set[str], read: set[str]) -> bool:
    with suppress(KeyhaulError):
        config = find_config(layout.files, posixpath.dirname(path))
        if config and config.commands is not None:
            return True  # its commands may read anything
    if own := layout.kustomizations.get(path):
        bases = {use.path for use in own.uses if use.role is Role.RESOURCE} & built
        adds_nothing = bool(own.uses) and all(use.path in read for use in own.uses)
        return (
            own.is_component
            or adds_nothing
            or any(not layout.kustomizations[each].is_component for each in bases)
        )
    objects = [each for each in layout.documents(path) if dig(each, "metadata", "name")]
    is_local = (dig(each, "metadata", "annotations", "config.kubernetes.io/local-config") for each in objects)
    return "patch" in posixpath.basename(path).lower().replace("dispatch", "") or all(is_local)


def _fix(layout: Layout, path: str, declared: _Declared) -> str:
    folder = layout.enclosing(path)
    if folder is None:
        if flat := declared.flat_around(path):
            return f"add `directory: {{recurse: true}}` to the source in {flat}"
        named = path if path in layout.kustomizations else posixpath.dirname(path)
        like = declared.beside(path)
        return f"declare a unit with `path: ./{named}`" + (f", like the one in {like}" if like else "")
    overlay, line = layout.kustomizations[folder], f"`- {posixpath.relpath(path, folder or '.')}`"
    if path not in layout.kustomizations:
        if any(map(is_ksops, layout.documents(path))):
            return f"add {line} under `generators:` in {overlay.file}"
        if overlay.generators and layout.files.peek(path).sops:
            return f"add {line} under `files:` in {overlay.generators[0][0]}"
    return f"add {line} under `resources:` in {overlay.file}"
