"""Explains one file of a source."""

import os
import posixpath
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from keyhaul.build.parallel import in_parallel
from keyhaul.build.rendered import Rendered
from keyhaul.errors import InputError
from keyhaul.problems import storable
from keyhaul.review.clusters import SPOKE_NAMESPACE, cluster_of, name_on_hub, spoke_renders
from keyhaul.review.explain.encryption import encryption_of
from keyhaul.review.explain.objects import objects_of
from keyhaul.review.explain.reasons import obstacles, why_unreached
from keyhaul.review.explain.result import Explanation, Obstacle, Reason
from keyhaul.review.explain.routes import Routes
from keyhaul.review.explain.starts import Starts
from keyhaul.review.layout import Layout
from keyhaul.review.rendering import Review
from keyhaul.review.trees import Tree, entry_trees, leave_out_archives, other_trees
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind, Snapshot, join

_MOST_CHAINS = 200


def explain(snapshot: Snapshot, review: Review, given: str, root: Path | None) -> Explanation:
    """`root` is the source's folder, if it is one."""
    files = Files(snapshot, opener := review.opener())
    file = _locate(files, given, root)

    def in_tree(paths: Sequence[str]) -> Explanation:
        hub = review.render(snapshot, opener, paths)
        others = (_in_render(each, file, SPOKE_NAMESPACE) for each in spoke_renders(hub).values())
        return _joined([_in_render(hub, file, review.namespace), *others])

    return _joined(in_parallel(in_tree, [review.paths] if review.paths else _trees(Layout(files)) or [()]))


def _locate(files: Files, given: str, root: Path | None) -> str:
    """From the current folder if that leads into `root`, or else from the root of the source."""
    candidates = [] if posixpath.isabs(given) else [given]
    if root:
        on_disk = Path(os.path.realpath(Path(given).parent), Path(given).name)
        candidates[:0] = [on_disk.relative_to(root).as_posix()] if on_disk.is_relative_to(root) else []
    for path in map(files.resolve, candidates):
        if files.kind(path) is Kind.FOLDER:
            raise InputError("this is a folder, not a file", file=given, hint="name one of its files")
        if files.kind(path) is Kind.FILE:
            folder = posixpath.dirname(path)
            names = (join(folder, name) for name in files.listing(folder))
            return next((each for each in names if files.stored_path(each) == path), path)
    raise InputError("the source has no such file", file=given, hint="check the name, --in and --ref")


def _trees(layout: Layout) -> list[Tree]:
    """As one tree, clusters and overlays would define objects twice."""
    leave_out_archives(layout)
    entries = entry_trees(layout)
    return [] if entries is None else entries or other_trees(layout, ())


def _joined(found: Sequence[Explanation]) -> Explanation:
    """The trees that lead to the file together, or else the one that comes closest."""
    if not (reaching := [each for each in found if each.chains]):
        return min(found, key=_distance)
    chains = tuple(dict.fromkeys(chain for each in reaching for chain in each.chains))
    return replace(
        reaching[0],
        included=any(each.included for each in reaching),
        chains=chains[:_MOST_CHAINS],
        more_chains=len(chains) > _MOST_CHAINS or any(each.more_chains for each in reaching),
        reasons=tuple(dict.fromkeys(reason for each in reaching for reason in each.reasons)),
        objects=tuple(dict.fromkeys(yielded for each in reaching for yielded in each.objects)),
    )


def _distance(found: Explanation) -> tuple[bool, bool]:
    is_outside = [reason.code is Obstacle.OUTSIDE_PATHS for reason in found.reasons]
    return all(is_outside), any(is_outside)


def _in_render(rendered: Rendered, file: str, namespace: str) -> Explanation:
    context, files = rendered.context, rendered.context.synced
    routes = Routes(files, Starts(rendered, namespace).all(), rendered.units)
    found = list(islice(routes.to(file), _MOST_CHAINS + 1))
    found, more = found[:_MOST_CHAINS], len(found) > _MOST_CHAINS
    stopped = [list(obstacles(context, routes, route, file)) for route in found]
    reasons = (
        [reason for each in stopped for reason in each] if found else why_unreached(context, routes, file)
    )
    stored = files.stored_path(file)
    return Explanation(
        file=storable(file),
        stored_as=storable(stored) if stored and stored != file else None,
        included=not all(stopped),
        chains=tuple(dict.fromkeys(map(routes.steps, found))),
        more_chains=more,
        reasons=tuple(dict.fromkeys(map(_storable, reasons))),
        encryption=encryption_of(files, file),
        objects=tuple(
            dict.fromkeys(
                replace(each, unit=storable(name_on_hub(rendered, each.unit)), cluster=cluster_of(rendered))
                for route in found
                for each in objects_of(context, route, file)
            )
        ),
    )


def _storable(reason: Reason) -> Reason:
    return replace(
        reason,
        message=storable(reason.message),
        fix=storable(reason.fix),
        file=reason.file and storable(reason.file),
        add=reason.add and storable(reason.add),
        details=tuple(map(storable, reason.details)),
    )
