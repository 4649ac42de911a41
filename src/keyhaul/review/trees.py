"""Where to start when no path is given. Clusters and overlays repeat objects, so each is a tree."""

import posixpath
from collections import Counter
from collections.abc import Container, Iterable

from keyhaul.review.layout import Layout
from keyhaul.review.paths import is_within

_ARCHIVED = 3

Tree = tuple[str, ...]
"""Paths that are rendered together."""


def leave_out_archives(layout: Layout) -> dict[str, str]:
    """Top-level folders whose units mostly name missing folders. Gives each with one of its files."""
    astray = Counter(_top(file) for file in layout.astray)
    live = Counter(_top(each.file) for each in layout.targets)
    named = {_top(each.folder) for each in layout.targets if _top(each.folder) != _top(each.file)}
    archives = {
        top: next(file for file in layout.astray if _top(file) == top)
        for top, count in astray.items()
        if count >= _ARCHIVED and count > 2 * live[top] and live.keys() - {top} and top not in named
        if top in layout.folders and "" not in layout.kustomizations
    }
    for folder in archives:
        layout.leave_out(folder)
    return archives


def _top(path: str) -> str:
    return path.partition("/")[0]


def entry_trees(layout: Layout) -> list[Tree] | None:
    """The trees that declare Flux or Argo CD units, or None if the repository is one tree."""
    tops = _tops(layout)
    if "" in layout.kustomizations or not (layout.targets or layout.used.intersection(tops)):
        return None
    named = [each for each in layout.targets if not is_within(each.file, each.folder)]
    bootstraps = {each.folder for each in layout.targets if is_within(each.file, each.folder)}
    bootstraps -= {each.folder for each in named}
    starts = {each for each in bootstraps if each and each not in layout.used}
    free = [
        top
        for top in tops
        if top not in layout.used and not any(is_within(top, each) for each in starts)
        if not any(layout.is_scanned(top, each) for each in named)
    ]
    declaring = {each.file for each in layout.targets}
    files: list[str] = []
    for top in free:
        if top in declaring:
            folder = posixpath.dirname(top)
            if any(is_within(each.folder, folder) for each in layout.targets):
                files += [
                    each for each in free if each in layout.manifests and posixpath.dirname(each) == folder
                ]
            else:
                starts.add(folder)
        elif any(use.path in declaring for use in layout.inputs([top])):
            starts.add(top)
    outermost = [
        each
        for each in sorted(starts)
        if not any(
            other != each and is_within(each, other) and other not in layout.kustomizations
            for other in starts
        )
    ]
    return _grouped(layout, [*outermost, *dict.fromkeys(files)])


def other_trees(layout: Layout, read: Container[str]) -> list[Tree]:
    """What the entry trees did not reach, less the bases of overlays."""
    unread = [
        top
        for top in _tops(layout)
        if top not in layout.used
        if (layout.kustomizations[top].file if top in layout.kustomizations else top) not in read
    ]
    return _grouped(layout, unread)


def _tops(layout: Layout) -> list[str]:
    """The manifests and kustomizations that lie under no kustomization."""
    built = [folder for folder, each in layout.kustomizations.items() if not each.is_component]
    return [path for path in (*built, *layout.manifests) if layout.enclosing(path) is None]


def _grouped(layout: Layout, paths: Iterable[str]) -> list[Tree]:
    """A folder is a tree, and so are the files of one folder."""
    files = set(layout.manifests)
    trees: dict[tuple[str, bool], list[str]] = {}
    for path in paths:
        is_file = path in files
        trees.setdefault((posixpath.dirname(path) if is_file else path, is_file), []).append(path or ".")
    return [tuple(each) for each in trees.values()]
