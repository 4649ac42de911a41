"""Explains one file of a render."""

import os
import posixpath
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from keyhaul.errors import InputError
from keyhaul.render.tree import Rendered
from keyhaul.review.explain.encryption import encryption_of
from keyhaul.review.explain.objects import objects_of
from keyhaul.review.explain.reasons import obstacles, why_unreached
from keyhaul.review.explain.result import Explanation, Reason
from keyhaul.review.explain.routes import Routes
from keyhaul.review.explain.starts import Starts
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind, join
from keyhaul.sync.report import storable

MOST_CHAINS = 200


def locate(files: Files, given: str, root: Path | None) -> str:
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


def explain(rendered: Rendered, file: str, namespace: str = "default") -> Explanation:
    """`rendered` must have been made with stand-ins, and its keyring must still be open."""
    context, files = rendered.context, rendered.context.synced
    routes = Routes(files, Starts(rendered, namespace).all(), rendered.units)
    found = list(islice(routes.to(file), MOST_CHAINS + 1))
    found, more = found[:MOST_CHAINS], len(found) > MOST_CHAINS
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
                replace(each, unit=storable(each.unit))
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
