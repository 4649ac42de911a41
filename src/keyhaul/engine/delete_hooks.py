"""Keeps an Application's PreDelete and PostDelete hooks, since it has left Git when they must run.

They may hold secrets, so they are sealed in the inventory, which is a Secret.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, structs

from keyhaul.dialects.kinds import APPLICATION, APPLICATION_SET
from keyhaul.engine.records import Records
from keyhaul.errors import KeyhaulError, KeyPath, StateError
from keyhaul.model import NAMESPACE, SECRET, Hook, Manifest, Mask, Object, ObjectId, UnitPolicy
from keyhaul.problems import storable
from keyhaul.state.inventory import UnitRecord
from keyhaul.tree.targets import Target
from keyhaul.tree.tree import Tree
from keyhaul.yamlio.objects import leaves

_PURPOSE = b"delete hooks"


class KeptHook(Struct, rename="camel", kw_only=True, frozen=True):
    id: ObjectId
    body: Object
    file: str
    secret_values: tuple[KeyPath, ...]
    secret_keys: tuple[KeyPath, ...]
    wave: int
    phases: tuple[str, ...]
    """Those in which it has yet to succeed."""
    delete_when: tuple[Any, ...]

    def target(self, unit: str, policy: UnitPolicy) -> Target:
        # As in Argo CD, a run that has failed makes way for the next, and PreDelete goes with the objects.
        delete_when: Any = (*self.delete_when, "BeforeHookCreation")
        delete_when += ("HookSucceeded",) * ("PreDelete" in self.phases)
        mask = Mask(frozenset(self.secret_values), frozenset(self.secret_keys))
        manifest = Manifest(self.body, self.file, None, mask, wave=self.wave, hook=Hook((), delete_when))
        return Target(self.id, unit, manifest, self.body, "", policy)

    def secrets(self) -> Iterator[str]:
        mask = Mask(frozenset(self.secret_values))
        for path, value in leaves(self.body):
            if mask.hides(path) or (self.id.type == SECRET and path[0] == "data"):
                yield str(value)
        yield from (str(path[-1]) for path in self.secret_keys)


class KeptHooks(Struct, rename="camel", kw_only=True, frozen=True):
    hooks: tuple[KeptHook, ...]
    objects: tuple[ObjectId, ...]
    """What the Application declared. If another unit declares one of them, it has moved, and not gone."""
    sync_options: tuple[str, ...]
    refusal: str
    """Why the hooks may not run. A project that forbids one may leave Git together with it."""
    has_begun: bool = False
    """PreDelete is over, and its objects may go."""


def keep_delete_hooks(records: Records, tree: Tree, name: str) -> None:
    """Has them stored with the unit's next intent, if they have changed."""
    record, targets = records.lineage.records.get(storable(name)), tree.by_unit[name]
    hooks = tuple(_hooks_among(tree, targets))
    if record is None or not (hooks or record.delete_hooks):
        return
    policy = tree.graph.nodes[name].unit.policy
    objects = (each.id for each in targets if not each.manifest.gives_way and each.id.type != NAMESPACE)
    kept = KeptHooks(
        hooks=hooks,
        objects=tuple(sorted(objects)),
        sync_options=tuple(sorted(policy.sync_options or ())),
        refusal=_refusal(policy, hooks),
    )
    for old in () if record.delete_hooks else records.lineage.with_hooks_due():
        # Once this one has stored its hooks, nothing shows any more that it is new.
        if (theirs := _opened(records, old)) and (marked := _unless_renamed(records, old, theirs)) != theirs:
            store_hooks(records, old, marked)
    if kept != _opened(records, record):
        store_hooks(records, record, kept if hooks else None)


def kept_hooks(records: Records, record: UnitRecord) -> KeptHooks:
    if (kept := _opened(records, record)) is None:
        raise StateError(
            f"what the inventory keeps of the delete hooks of {record.name} is damaged",
            hint="declare the Application again, let it sync, and then remove it",
        )
    return _unless_renamed(records, record, kept)


def _unless_renamed(records: Records, old: UnitRecord, kept: KeptHooks) -> KeptHooks:
    """A chart names its objects after the Application, so a rename may leave none of them declared."""
    from keyhaul.dialects.argo.hooks import delete_phases

    lineage, old_name = records.lineage, old.name.rpartition("/")[2]
    parent = lineage.survivor(old.parent)
    is_preview = parent and parent.id and parent.id.type == APPLICATION_SET and parent.policy.allows_empty
    if kept.refusal or kept.has_begun or is_preview:
        return kept
    for record in lineage.records.values():
        unit = None if record.delete_hooks or record.synced is not None else lineage.survivor(record.name)
        if not (unit and unit.id and unit.id.type == APPLICATION and storable(unit.name) == record.name):
            continue
        for new in (each.id for each in unit.manifests if each.gives_way and delete_phases(each)):
            places = ("", new.namespace or unit.policy.namespace)
            for hook in (each.id for each in kept.hooks if each.id.type == new.type):
                if hook.namespace in places and _end_alike(hook.name, old_name, new.name, unit.id.name):
                    reason = f"{record.name} is new and has the same hook, so it may only have been renamed"
                    return structs.replace(kept, refusal=reason)
    return kept


def _end_alike(hook: str, application: str, other_hook: str, other_application: str) -> bool:
    """helm's usual names begin with the release's, and may then have the chart's."""
    ours, theirs = hook.removeprefix(application), other_hook.removeprefix(other_application)
    return hook == other_hook or ours.endswith(theirs) or theirs.endswith(ours)


def store_hooks(records: Records, record: UnitRecord, kept: KeptHooks | None) -> bytes:
    from keyhaul.state.sealed import sealed

    stored = sealed(msgspec.to_builtins(kept), records.head.digest_key, _PURPOSE) if kept else b""
    records.lineage.records[record.name] = structs.replace(record, delete_hooks=stored)
    records.must_store()
    return stored


def _opened(records: Records, record: UnitRecord) -> KeptHooks | None:
    from keyhaul.state.sealed import unsealed

    found = record.delete_hooks and unsealed(record.delete_hooks, records.head.digest_key, _PURPOSE)
    return msgspec.convert(found, KeptHooks) if found else None


def _hooks_among(tree: Tree, targets: list[Target]) -> Iterator[KeptHook]:
    from keyhaul.dialects.argo.hooks import delete_phases, delete_when, wave_of

    for target in targets:
        manifest = target.manifest
        is_left_out = manifest.unsent and not manifest.is_placeholder and target.id not in tree.outside
        if manifest.gives_way and not is_left_out and (phases := delete_phases(manifest)):
            yield KeptHook(
                id=target.id,
                body=target.body,
                file=storable(manifest.file),
                secret_values=tuple(sorted(manifest.mask.values, key=repr)),
                secret_keys=tuple(sorted(manifest.mask.keys, key=repr)),
                wave=wave_of(manifest),
                phases=phases,
                delete_when=delete_when(manifest),
            )


def _refusal(policy: UnitPolicy, hooks: tuple[KeptHook, ...]) -> str:
    for hook in hooks if policy.project else ():
        assert policy.project
        try:
            policy.project.check(hook.id)
        except KeyhaulError:
            return f"the project {storable(policy.project.name)} does not permit {hook.id}"
    return ""
