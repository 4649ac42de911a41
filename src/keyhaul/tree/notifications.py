"""Finds a render's Alerts, Providers and Receivers, and warns of those that cannot work."""

from collections.abc import Container, Iterator, Sequence
from operator import attrgetter

from keyhaul.build.problems import NotHonouredError
from keyhaul.build.redaction import redacted
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.kinds import APPLICATION, NOTIFICATION_GROUP
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import Manifest, ObjectId, Unit
from keyhaul.secrets.stand_in import holds_stand_in

_KINDS = ("Alert", "Provider", "Receiver")


def notifying_objects(units: Sequence[Unit], namespace: str) -> list[tuple[ObjectId, Manifest, Unit]]:
    return [
        (each.placed(unit.policy.namespace or namespace), each, unit)
        for unit in units
        for each in filter(attrgetter("unsent"), unit.manifests)
        if each.id.group == NOTIFICATION_GROUP and each.id.kind in _KINDS and not each.is_placeholder
    ]


def forbids_cross_namespace(rendered: Rendered) -> bool:
    """Flux's lockdown gives this argument to all its controllers alike."""
    settings, lockdown = rendered.context.settings, rendered.context.lockdown
    rules = (settings.lockdown, settings.recorded_options(), *((lockdown.kustomize,) if lockdown else ()))
    return any(each.no_cross_namespace_refs for each in rules)


def has_applications(rendered: Rendered) -> bool:
    return any(unit.id and unit.id.type == APPLICATION for unit in rendered.units)


def warn_of_broken(rendered: Rendered, namespace: str) -> None:
    """They deploy nothing, so they fail no unit. Nor do Argo CD's subscriptions."""
    if not rendered.context.settings.for_cluster and has_applications(rendered):
        from keyhaul.tree.subscriptions import warn_of_undelivered

        warn_of_undelivered(rendered, namespace)
    if not (found := notifying_objects(rendered.units, namespace)):
        return
    is_whole = all(unit.is_followed and not (unit.errors or unit.awaited) for unit in rendered.units)
    declared = {object_id for object_id, _, _ in found} if is_whole else None
    is_locked = forbids_cross_namespace(rendered)
    for object_id, manifest, _ in found:
        if manifest.is_unresolved or (rendered.may_hold_stand_ins and holds_stand_in(manifest.body)):
            continue
        for each in _problems(object_id, manifest, declared, is_locked):
            warning: KeyhaulError = NotHonouredError(each.message, key_path=each.key_path, hint=each.hint)
            warning = redacted(warning, manifest, rendered.redactor)
            rendered.context.warnings.append(warning.at(manifest.file, manifest.line, str(object_id)))


def _problems(
    own: ObjectId, manifest: Manifest, declared: Container[ObjectId] | None, is_locked: bool
) -> Iterator[KeyhaulError]:
    from keyhaul.dialects.flux.notifications import Alert, read, selections

    try:
        spec, unknown = read(manifest.body)
        if unknown:
            yield InputError("the field is not known, and has no effect", key_path=(unknown[0],))
        if spec.suspend:
            return
        spec.check()
    except KeyhaulError as error:
        yield error
        return
    if is_locked and any(each.namespace not in ("", own.namespace) for each in selections(spec)):
        yield InputError("--no-cross-namespace-refs leaves out what it names in other namespaces")
    if isinstance(spec, Alert) and declared is not None:
        provider = own._replace(kind="Provider", name=spec.provider_ref.name)
        if provider not in declared:
            yield InputError("its Provider is not in the repository", key_path=("spec", "providerRef"))
