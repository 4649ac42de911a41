"""What a ResourceSetInputProvider exports: what its server lists now, or what it exported before."""

import json
import time
from dataclasses import dataclass
from typing import NamedTuple

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.redaction import redacting
from keyhaul.dialects.operator import exports
from keyhaul.dialects.operator.exports import Export
from keyhaul.dialects.operator.provider_login import query_of
from keyhaul.dialects.operator.provider_spec import STATIC, Provider
from keyhaul.dialects.operator.schedule import Schedule
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.masking.feed import Feed
from keyhaul.model import NOTHING_SECRET, Manifest, Mask, Object, ObjectId
from keyhaul.source.inputs.filters import input_id
from keyhaul.source.inputs.listing import SERVICE, Query
from keyhaul.source.remote import Shared
from keyhaul.source.sources import ScheduledRemote
from keyhaul.yamlio.objects import leaves

_LISTED = ("id", "sha", "branch", "tag", "author", "title", "slug", "labels", "digest")
_LONGEST_WAIT = 1e9


class NothingExportedError(InputError):
    """The provider may not be asked now, and nobody knows what it exported. Its ResourceSets must wait."""


class _Listed(NamedTuple):
    results: str | None
    """As JSON, which no build can alter. None outside the schedule."""
    window: float = 0
    """Makes each new window news: defaults that were changed before it may now be exported."""


@dataclass(frozen=True, repr=False)
class _Remote(ScheduledRemote[_Listed]):
    query: Query | None
    """None for a static provider, which is polled only for its schedule."""
    schedule: Schedule
    force: str = ""
    """A new one fetches anew."""

    def fetch(self, seconds: float, shared: Shared, last: _Listed | None) -> _Listed:
        if not self.schedule.is_open(now := time.time()):
            return _Listed(None)
        before = json.loads(last.results) if last and last.results else None
        results = self.query.results(seconds, shared, before) if self.query else []
        return _Listed(json.dumps(results), self.schedule.last_start(now))

    def seconds_after(self, moment: float, interval: float) -> float:
        return min(self.schedule.seconds_after(moment, interval), _LONGEST_WAIT)


def exported_inputs(
    context: Context,
    lookup: Lookup,
    provider_id: ObjectId,
    body: Object,
    manifest: Manifest | None,
    feed: Feed,
) -> list[Object]:
    """As in `status.exportedInputs`. `manifest` is None for a provider that only the cluster has."""
    mask = manifest.mask.below("spec", "defaultValues") if manifest else NOTHING_SECRET
    try:
        with redacting(manifest, context.files.redactor):
            export = _export(context, lookup, Provider.read(provider_id, body), mask)
    except KeyhaulError as error:
        file, line = (manifest.file, manifest.line) if manifest else (None, None)
        raise error.at(file, line, str(provider_id)) from None
    if exports.has_memory(context):
        exports.note(context, provider_id, export)
    defaults = feed.fields(export.defaults, export.mask)
    return [defaults | each for each in export.results]


def _export(context: Context, lookup: Lookup, provider: Provider, mask: Mask) -> Export:
    """With no cluster there is nothing to keep as it is, so neither a schedule nor a suspension counts."""
    kind, has_memory = provider.spec.type, exports.has_memory(context)
    needs_last = kind == STATIC or provider.is_disabled or provider.spec.skip.labels or provider.spec.schedule
    last = _last(context, provider, mask) if has_memory and needs_last else None
    if provider.is_disabled and has_memory:
        return _kept(context, last, provider, "suspended")
    is_forced = provider.force and not (last and last.forced == provider.force)
    schedule = provider.schedule if has_memory and not is_forced else Schedule()
    listed = _listed(context, lookup, provider, schedule)
    if listed is None:
        return _kept(context, last, provider, schedule.described(time.time()))
    before = {each["id"]: each for each in last.results} if last and last.type == kind else {}
    if kind == STATIC:
        results = [{"id": next(iter(before), input_id(provider.id.name))}]
    else:
        results = [
            each | before[each["id"]] if provider.skips(each) else each
            for each in listed
            if each["id"] in before or not provider.skips(each)
        ]
    return Export(kind, results, provider.defaults, mask, provider.force)


def _listed(context: Context, lookup: Lookup, provider: Provider, schedule: Schedule) -> list[Object] | None:
    """None outside the schedule."""
    query = None
    if provider.spec.type != STATIC:
        context.require_network("what it lists")
        query = query_of(context, lookup, provider)
    elif not schedule.windows:
        return []
    listed = context.fetch(_Remote(query, schedule, provider.force), provider.use)
    if listed.results is None or (schedule.windows and not context.ask(_is_open, schedule)):
        return None
    results: list[Object] = json.loads(listed.results)
    return results


def _is_open(_context: Context, schedule: Schedule) -> bool:
    return schedule.is_open(time.time())


def _kept(context: Context, last: Export | None, provider: Provider, reason: str) -> Export:
    if last is None:
        raise NothingExportedError(
            f"its provider {provider.id.name} is {reason}, and has exported nothing yet"
        )
    # The file that these came from may have others by now.
    secrets = [str(value) for path, value in leaves(last.defaults) if last.mask.hides(path)]
    context.files.redactor.learn(lambda: secrets)
    return last


def _last(context: Context, provider: Provider, mask: Mask) -> Export | None:
    """On a takeover the inventory has nothing, and the operator's own object counts."""
    if export := exports.recorded(context, provider.id):
        return export
    if not (left := exports.left_by_operator(context, provider.id)):
        return None
    kind, inputs = provider.spec.type, left["exportedInputs"]
    if kind == SERVICE:
        own = {key for each in inputs for key in each if key == "id" or not mask.hides((key,))}
    else:
        own = {"id"} if kind == STATIC else set(_LISTED)
    results = [{key: value for key, value in each.items() if key in own} for each in inputs]
    defaults = {key: value for each in inputs for key, value in each.items() if key not in own}
    # Only what Git still has in clear is known to be public.
    unknown = Mask(
        frozenset((key,) for key, value in defaults.items() if provider.defaults.get(key) != value)
    )
    return Export(kind, results, defaults, mask | unknown, left["lastHandledForceAt"])
