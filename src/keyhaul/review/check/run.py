"""Checks a repository, with whatever keys are at hand and no cluster."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import structs

from keyhaul.dialects.whole import render_whole
from keyhaul.errors import KeyhaulError
from keyhaul.memo import Memo
from keyhaul.render.context import RenderSettings
from keyhaul.render.parallel import in_parallel
from keyhaul.render.tree import Rendered
from keyhaul.review.check.entries import Tree, archives, entry_trees, other_trees
from keyhaul.review.check.files import file_findings
from keyhaul.review.check.findings import Code, Finding, finding
from keyhaul.review.check.generators import generator_findings
from keyhaul.review.check.inclusion import files_read, not_included
from keyhaul.review.check.layout import Layout
from keyhaul.review.check.objects import Objects
from keyhaul.review.check.problems import Problems
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.threads import in_background
from keyhaul.secrets.opener import Opener
from keyhaul.source.snapshot import Snapshot

_STOP_A_RENDER = (Code.VALUE_ADDED_BY_HAND, Code.EDITED_BY_HAND, Code.BAD_MAC, Code.MISSING_HIDDEN_FILE)


@dataclass(frozen=True)
class CheckRequest:
    paths: tuple[str, ...] = ()
    """With none, each cluster or overlay is checked as a tree of its own."""
    settings: RenderSettings = field(default_factory=RenderSettings)
    follows: bool = True
    namespace: str = "default"
    ignore_mac: bool = False
    recipients: tuple[str, ...] = ()
    base: Snapshot | None = None
    delegates_releases: bool = False


def check(snapshot: Snapshot, keyring: Keyring, request: CheckRequest) -> list[Finding]:
    """In the order of their files and lines."""
    files = Files(snapshot, Opener(keyring, request.ignore_mac, Memo(), stands_in=True))
    of_files = in_background(lambda: file_findings(files, request.recipients, request.base))
    of_renders = [_in_stored_file(files, each) for each in _render_findings(files, request)]
    damaged = {each.file for each in of_files.result() if each.code in _STOP_A_RENDER}
    others = [each for each in of_renders if each.code != Code.RENDER_FAILED or each.file not in damaged]
    return sorted(
        [*of_files.result(), *_distinct(others)], key=lambda each: (each.file, each.line, each.code)
    )


def _render_findings(files: Files, request: CheckRequest) -> Iterator[Finding]:
    def render(tree: Tree) -> Rendered:
        return render_whole(
            files.snapshot,
            files.opener,
            tree,
            request.settings,
            follows=request.follows,
            namespace=request.namespace,
        )

    surveyed = in_background(lambda: Layout(files))
    for folder, file in ({} if request.paths else archives(surveyed.result())).items():
        surveyed.result().leave_out(folder)
        message = f"{folder} is taken for an archive: most of its units name folders that do not exist"
        fix = f"list {folder}/ in .sourceignore, or check it with --path"
        yield finding(Code.NOT_CHECKED, file, 1, message, fix)
    entries = None if request.paths else entry_trees(surveyed.result())
    wholes = in_parallel(render, [request.paths] if entries is None else entries)
    layout = surveyed.result()
    fragments = [] if entries is None else in_parallel(render, other_trees(layout, files_read(wholes)))
    sends_releases = request.delegates_releases or not request.follows
    for number, rendered in enumerate((*wholes, *fragments)):
        problems = Problems(rendered, layout, is_fragment=number >= len(wholes))
        yield from problems.of_render()
        if not sends_releases:
            yield from problems.of_releases(request.namespace)
        yield from Objects(rendered, sends_releases=sends_releases).findings()
        yield from generator_findings(rendered, layout)
    yield from not_included(layout, wholes)
    yield from not_included(layout, fragments)


def _in_stored_file(files: Files, found: Finding) -> Finding:
    """git-secret's clear name is no file of the repository, and its hidden form has no lines."""
    with suppress(KeyhaulError):
        if files.kind(found.file) and (stored := files.stored_path(found.file)) not in (None, found.file):
            return structs.replace(found, file=stored, line=1)
    return found


def _distinct(findings: Iterable[Finding]) -> Iterable[Finding]:
    """A base yields its findings again for each overlay."""
    first: dict[object, Finding] = {}
    for each in findings:
        cause = each.code, each.file, each.line, each.message, each.key_path
        first.setdefault((*cause, each.object if each.line == 1 and each.key_path else None), each)
    return first.values()
