"""Checks a repository, with whatever keys are at hand and no cluster."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from msgspec import structs

from keyhaul.build.parallel import in_parallel
from keyhaul.build.rendered import Rendered
from keyhaul.errors import KeyhaulError
from keyhaul.programs.threads import in_background
from keyhaul.review.check.files.recipients import recipient_findings
from keyhaul.review.check.files.scan import file_findings
from keyhaul.review.check.findings import Code, Finding, finding
from keyhaul.review.check.renders.chart_files import read_charts
from keyhaul.review.check.renders.clusters import ClusterLogins
from keyhaul.review.check.renders.emitted import EmittedDependencies
from keyhaul.review.check.renders.generators import generator_findings
from keyhaul.review.check.renders.images import image_findings
from keyhaul.review.check.renders.inclusion import files_read, not_included
from keyhaul.review.check.renders.problems import Problems
from keyhaul.review.check.renders.schemas.checks import SchemaChecks
from keyhaul.review.check.renders.signed_charts import SignedCharts
from keyhaul.review.clusters import SPOKE_NAMESPACE, all_renders, cluster_of, joined, name_on_hub
from keyhaul.review.layout import Layout
from keyhaul.review.rendering import Review, ReviewOpener
from keyhaul.review.trees import entry_trees, leave_out_archives, other_trees
from keyhaul.review.usage import files_opened
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Snapshot

_STOP_A_RENDER = (Code.VALUE_ADDED_BY_HAND, Code.EDITED_BY_HAND, Code.BAD_MAC, Code.MISSING_HIDDEN_FILE)


def check(
    snapshot: Snapshot,
    review: Review,
    recipients: Sequence[str] = (),
    base: Snapshot | None = None,
    paused: set[str] | None = None,
) -> list[Finding]:
    """In the order of their files and lines. With no paths, each cluster or overlay is a tree of its own.

    `paused` gets the names of the units that a sync would leave as they are.
    """
    files = Files(snapshot, opener := review.opener())
    of_files = in_background(lambda: file_findings(files, () if review.paths else recipients, base))
    found = _render_findings(files, opener, review, recipients, set() if paused is None else paused)
    of_renders = [_in_stored_file(files, each) for each in found]
    damaged = {each.file for each in of_files.result() if each.code in _STOP_A_RENDER}
    others = [each for each in of_renders if each.code != Code.RENDER_FAILED or each.file not in damaged]
    return sorted(
        [*of_files.result(), *_distinct(others)], key=lambda each: (each.file, each.line, each.code)
    )


def _render_findings(
    files: Files, opener: ReviewOpener, review: Review, recipients: Sequence[str], paused: set[str]
) -> Iterator[Finding]:
    render = partial(review.render, files.snapshot, opener)
    if review.paths:
        surveyed = in_background(lambda: Layout(files))
        wholes, fragments, layout = [render(review.paths)], [], surveyed.result()
    else:
        for folder, file in leave_out_archives(layout := Layout(files)).items():
            message = f"{folder} is taken for an archive: most of its units name folders that do not exist"
            fix = f"list {folder}/ in .sourceignore, or check it with --path"
            yield finding(Code.NOT_CHECKED, file, 1, message, fix)
        entries = entry_trees(layout)
        wholes = in_parallel(render, [()] if entries is None else entries)
        fragments = [] if entries is None else in_parallel(render, other_trees(layout, files_read(wholes)))
    for number, hub in enumerate((*wholes, *fragments)):
        objects = SchemaChecks(hub, sends_releases=review.delegates_releases)
        for rendered in all_renders(hub):
            is_fragment = number >= len(wholes)
            namespace = SPOKE_NAMESPACE if rendered.visit else review.namespace
            found = _of_cluster(rendered, layout, review, paused, is_fragment=is_fragment)
            cluster = cluster_of(rendered)
            for each in (*found, *objects.of_cluster(rendered, namespace, is_fragment=is_fragment)):
                yield structs.replace(each, clusters=(cluster,)) if cluster else each
        yield from generator_findings(hub, layout)
    yield from image_findings(wholes, fragments, layout, review)
    if review.paths and recipients:  # the other files may be another cluster's
        for rendered in () if review.delegates_releases else all_renders(wholes[0]):
            yield from read_charts(rendered, SPOKE_NAMESPACE if rendered.visit else review.namespace)
        yield from recipient_findings(files, recipients, sorted(files_opened(wholes[0])))
    for hubs in (wholes, fragments):
        yield from not_included(layout, [each for hub in hubs for each in all_renders(hub)])


def _of_cluster(
    rendered: Rendered, layout: Layout, review: Review, paused: set[str], *, is_fragment: bool
) -> Iterator[Finding]:
    namespace = SPOKE_NAMESPACE if rendered.visit else review.namespace
    problems = Problems(rendered, layout, is_fragment=is_fragment)
    yield from problems.of_render(namespace)
    paused.update(name_on_hub(rendered, each.name) for each in rendered.own_units if each.policy.paused)
    if not review.delegates_releases:
        paused.update(name_on_hub(rendered, each) for each in problems.paused_releases(namespace))
        yield from problems.of_releases(namespace)
        yield from SignedCharts(rendered, layout).findings(namespace)
        if not rendered.visit:
            yield from ClusterLogins(rendered, layout).findings(namespace)
    if not is_fragment:
        yield from EmittedDependencies(rendered, layout).findings(namespace)


def _in_stored_file(files: Files, found: Finding) -> Finding:
    """git-secret's clear name is no file of the repository, and its hidden form has no lines."""
    with suppress(KeyhaulError):
        if files.kind(found.file) and (stored := files.stored_path(found.file)) not in (None, found.file):
            return structs.replace(found, file=stored, line=1)
    return found


def _distinct(findings: Iterable[Finding]) -> Iterable[Finding]:
    """A base yields its findings again for each overlay, and for each cluster."""
    alike: dict[object, list[Finding]] = {}
    for each in findings:
        cause = each.code, each.file, each.line, each.message, each.key_path
        alike.setdefault((*cause, each.object if each.line == 1 and each.key_path else None), []).append(each)
    return (
        structs.replace(group[0], clusters=joined(each.clusters for each in group))
        for group in alike.values()
    )
