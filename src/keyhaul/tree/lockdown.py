"""Learns the lockdown while a tree is walked, and says how each unit stands under it."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Protocol, runtime_checkable

from keyhaul.build.context import Context
from keyhaul.build.lockdown import Author, GovernedUnit, Lockdown, LockdownError, Rules, Standing
from keyhaul.build.lookup import AwaitedError, Lookup
from keyhaul.build.sources.flux import BOOTSTRAP
from keyhaul.build.sources.git import is_synced_repository
from keyhaul.dialects.flux.installation import FLUX_NAMESPACE, read_lockdown
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.kinds import CONTROLLER_ACCOUNTS, KUSTOMIZATION, RESOURCE_SET
from keyhaul.dialects.operator.policy import annotation
from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest, ObjectId, Unit, dig
from keyhaul.source.snapshot import Snapshot
from keyhaul.tree.lockdown_signs import OF_SET_ACCOUNT, signs_in, signs_in_templates
from keyhaul.tree.standing import is_flux, named_account, source_of, standing_of
from keyhaul.yamlio.objects import dump_yaml

_RULES = ("default_account", "no_cross_namespace_refs", "no_remote_bases")
_LOCKED = Lockdown(Rules(default_account="default"))
"""Under it, no possible tenant's word on Flux counts."""


@runtime_checkable
class LockdownMemory(Protocol):
    """What a cluster may offer, for when neither the command nor the repository states the lockdown."""

    last_lockdown: Lockdown | None
    """Of this process."""

    def recorded_lockdown(self) -> Lockdown | None: ...

    def recorded_options(self) -> Rules: ...

    def inherited_lockdown(self) -> Lockdown:
        """What holds if the repository declares no Flux: the record, or else the cluster's own Flux."""


class Trust(IntEnum):
    """How far a unit's word on Flux counts. None has more than the unit above it."""

    FULL = 0
    FLUX_NAMESPACE = 1
    UNLESS_LOCKED = 2
    """It names no account, so a lockdown would make it a tenant."""
    NONE = 3


@dataclass(repr=False)
class _Member:
    unit: GovernedUnit
    trust: Trust
    author: Author = field(default_factory=Author)
    """Of what it declares."""
    flux: list[Manifest] = field(default_factory=list)
    releases: list[Manifest] = field(default_factory=list)
    source: Snapshot | None = None
    is_unbuilt: bool = False
    is_unreadable: bool = False
    """It is built, but the values of Flux's release are out of reach."""
    signs: frozenset[str] | None = None


class Governor:
    def __init__(self, context: Context, lookup: Lookup, assumed: Lockdown, cluster: object) -> None:
        """`assumed` holds until the walk has shown otherwise."""
        self._context, self._lookup = context, lookup
        self._memory = cluster if isinstance(cluster, LockdownMemory) else None
        self._assumed = self.lockdown = assumed
        self._members: dict[str | None, _Member] = {}
        self._has_news = False
        self._doubt: Unit | None = None
        """A unit that is not built, and may declare a stricter lockdown."""
        self._set_doubt: Unit | None = None
        """The same for the Flux Operator's default account."""
        self._doubts_all = self._has_inherited = False

    @cached_property
    def _options(self) -> Rules:
        """It may cost a request, so it is only for a tree with Flux's objects."""
        settings = self._context.settings
        return settings.lockdown.tightened_by(settings.recorded_options())

    @property
    def doubt(self) -> Unit | None:
        return self._doubt or self._set_doubt

    def trust_in(self, unit: GovernedUnit) -> Trust:
        above = self._members[unit.parent].trust if unit.parent else Trust.FULL
        if unit.id is None or unit.declared_by is None:
            return above
        if unit.id.type not in (KUSTOMIZATION, RESOURCE_SET):
            return Trust.NONE if unit.policy.service_account or unit.reads_tenant else above
        named = named_account(unit.declared_by)
        if (unit.id.namespace, named) in CONTROLLER_ACCOUNTS:
            return above
        if unit.id.namespace == FLUX_NAMESPACE and not unit.reads_tenant:
            return max(above, Trust.FLUX_NAMESPACE)
        return max(above, Trust.NONE if named else Trust.UNLESS_LOCKED)

    def standing(self, unit: Unit) -> Standing:
        assert unit.id
        assert unit.declared_by
        return self._standing(unit.declared_by, unit.id, self._rules_for(unit), unit.parent)

    def standing_of_release(self, unit: Unit) -> Standing:
        assert unit.id
        assert unit.declared_by
        return self._standing(unit.declared_by, unit.id, self.lockdown.helm, unit.parent)

    def _rules_for(self, unit: Unit) -> Rules:
        rules = self.lockdown.kustomize
        if unit.name in self.lockdown.holders:  # or a commit that lifts one of these could never be read
            free = replace(rules, no_cross_namespace_refs=False, no_remote_bases=False)
            rules = replace(free, only_namespace="", selectors=())
        return rules

    def _standing(
        self,
        manifest: Manifest,
        own: ObjectId,
        rules: Rules,
        parent: str | None,
        options: Rules | None = None,
    ) -> Standing:
        author = self._members[parent].author if parent in self._members else Author()
        if is_flux(own):
            rules = (options or self._options).tightened_by(rules)
        elif own.type == RESOURCE_SET and (given := (options or self._options).default_account):
            rules = replace(rules, set_account=given)
        return standing_of(manifest, own, rules, author, self._context.settings)

    def author(self, unit: Unit) -> Author:
        return self._members[unit.name].author

    def note(
        self,
        unit: GovernedUnit,
        flux: list[Manifest],
        releases: Iterable[Manifest] = (),
        *,
        is_tenant: bool = False,
        is_unbuilt: bool = False,
        source: Snapshot | None = None,
    ) -> None:
        """Again whenever more of it is known. `flux` are its objects that may install Flux."""
        above = self._members[unit.parent].author if unit.parent else Author()
        author = above._replace(is_tenant=above.is_tenant or is_tenant)
        if unit.reads_tenant and unit.id and not above.repository_of:
            author = Author(True, unit.id.namespace, "" if self._shares_home(unit) else unit.id.namespace)
        unit.author = author
        self._has_news |= bool(flux)
        self._members[unit.name] = _Member(
            unit, self.trust_in(unit), author, flux, list(releases), source, is_unbuilt
        )

    def _shares_home(self, unit: Unit) -> bool:
        """Whether the tenant's Kustomization lies among the platform's objects, and not among its own."""
        assert unit.id
        assert unit.declared_by
        home = unit.id.namespace
        target = dig(unit.declared_by.body, "spec", "targetNamespace") or home
        platform = [each.unit.id for each in self._above(unit) if not each.author.is_tenant]
        is_flux_kind = unit.id.type == KUSTOMIZATION
        return (
            home in (FLUX_NAMESPACE, *(each.namespace for each in platform if each))
            or target != home
            or not is_flux_kind
        )

    def _above(self, unit: Unit) -> list[_Member]:
        parent = self._members[unit.parent] if unit.parent else None
        return [parent, *self._above(parent.unit)] if parent else []

    def learn(self, due: Sequence[GovernedUnit], *, is_final: bool = False) -> bool:
        """Whether the lockdown has changed. Until the walk has ended it is only ever tightened."""
        self._assume_inherited(due)
        unbuilt = {name for name, each in self._members.items() if each.is_unbuilt}
        if not (self._has_news or unbuilt or is_final):
            return False
        self._has_news = False
        before, kept, found = self.lockdown, self._assumed, self._found(is_final)
        unbuilt |= {name for name, each in self._members.items() if each.is_unreadable}
        suspects = [self._members[name] for name in unbuilt if self._members[name].trust < Trust.NONE]
        recorded = self._memory.recorded_lockdown() if self._memory and suspects else None
        if recorded and not unbuilt.isdisjoint(recorded.holders):
            kept = kept.tightened_by(recorded)
        if not is_final or not unbuilt.isdisjoint(kept.holders):
            found = kept.tightened_by(self._found(is_final, kept))
        if is_final and self._has_flux_objects() and (inherited := self._inherited(is_final=True)):
            is_removed = inherited.origin == "repository" and unbuilt.isdisjoint(inherited.holders)
            found = replace(inherited, origin="removed") if is_removed else inherited
        self.lockdown = found
        self._find_doubt(suspects, is_first=self._memory is not None and recorded is None)
        return self.lockdown != before

    def _assume_inherited(self, due: Sequence[GovernedUnit]) -> None:
        """Before the first Kustomization that it could confine is built."""
        if self._has_inherited or self._assumed.is_installed:
            return
        if any(each.id and is_flux(each.id) and self.trust_in(each) > Trust.FULL for each in due):
            self._has_inherited = True
            if inherited := self._inherited(is_final=False):
                self._assumed, self._has_news = inherited, True

    def _inherited(self, *, is_final: bool) -> Lockdown | None:
        """None if the repository declares Flux, in a unit that the inherited lockdown makes no tenant."""
        if not self._memory or self._found(is_final, _LOCKED).is_installed:
            return None
        inherited = self._memory.inherited_lockdown()
        if not inherited.is_installed or (found := self._found(is_final, inherited)).is_installed:
            return None
        return inherited.tightened_by(found)

    def _has_flux_objects(self) -> bool:
        return any(
            (each.unit.id and is_flux(each.unit.id)) or any(is_flux(release.id) for release in each.releases)
            for each in self._members.values()
        )

    def _found(self, is_final: bool, kept: Lockdown | None = None) -> Lockdown:
        found = Lockdown()
        for member in sorted((each for each in self._members.values() if each.flux), key=lambda m: m.trust):
            if not self._counts(member, found, kept or found):
                continue
            unit, lookup = member.unit, self._lookup.with_more(())
            lookup.is_complete, member.is_unreadable = is_final, False
            own = Lockdown()
            for manifests in ([each for each in member.flux if is_release(each.id) == k] for k in (0, 1)):
                try:
                    read = read_lockdown(manifests, unit.policy.namespace or lookup.default_namespace, lookup)
                    own = own.tightened_by(read)
                except AwaitedError:
                    self._has_news = True
                except KeyhaulError:
                    member.is_unreadable = True
            if own != Lockdown() or member.is_unreadable:
                holders = (unit.name, *(each.unit.name for each in self._above(unit)))
                found = found.tightened_by(replace(own, holders=holders))
        return found

    def _counts(self, member: _Member, *lockdowns: Lockdown) -> bool:
        if member.trust is not Trust.UNLESS_LOCKED:
            return member.trust < Trust.NONE
        return not self._options.default_account and all(
            not each.kustomize.default_account or member.unit.name in each.holders for each in lockdowns
        )

    def _find_doubt(self, suspects: list[_Member], *, is_first: bool) -> None:
        self._set_doubt = None
        if not suspects:
            self._doubt, self._doubts_all = None, False
            return
        lockdown = self.lockdown
        everywhere = self._options, lockdown.kustomize, lockdown.helm
        unset = {name for name in _RULES if not any(getattr(each, name) for each in everywhere)}
        suspects = [each for each in suspects if self._counts(each, lockdown)]
        suspects.sort(key=lambda each: (each.trust, each.unit.name))
        if not (self._options.default_account or lockdown.kustomize.set_account):
            hiding = (
                e for e in suspects if self._signs(e) >= OF_SET_ACCOUNT or (e.is_unreadable and is_first)
            )
            self._set_doubt = next((each.unit for each in hiding), None)
        for member in suspects if unset else ():
            if not unset.isdisjoint(self._signs(member)) or (member.is_unreadable and is_first):
                self._doubt, self._doubts_all = member.unit, True
                return
        self._doubt, self._doubts_all = None, False
        if is_first and not lockdown.holders and "default_account" in unset:
            unseen = (e.unit for e in suspects if e.trust < Trust.UNLESS_LOCKED and not e.source)
            self._doubt = next(filter(self._is_from_elsewhere, unseen), None)

    def _signs(self, member: _Member) -> frozenset[str]:
        unit = member.unit
        if member.signs is None and unit.declared_by and unit.id and unit.id.type == RESOURCE_SET:
            text = dump_yaml([unit.declared_by.body]).encode(errors="replace")
            member.signs = signs_in_templates(self._context.synced.snapshot, text)
        if member.signs is None:
            spec = unit.declared_by and unit.declared_by.body.get("spec")
            path = (dig(spec, "path") or dig(spec, "source", "path") or ".") if unit.id else unit.name
            is_here = not unit.id or unit.id.type == KUSTOMIZATION or path != "."
            snapshot = member.source or self._context.synced.snapshot
            is_known = member.source or not self._is_from_elsewhere(unit)
            member.signs = signs_in(snapshot, str(path)) if is_here and is_known else frozenset()
        return member.signs

    def _is_from_elsewhere(self, unit: Unit) -> bool:
        source = unit.id and unit.declared_by and source_of(unit.declared_by, unit.id.namespace)
        if not source or source[1:] == BOOTSTRAP or not (written := self._lookup.rendered.get(source)):
            return False
        with suppress(KeyhaulError):
            return not is_synced_repository(self._context, str(dig(written.body, "spec", "url")))
        return True

    def holds_back(self, unit: GovernedUnit) -> bool:
        return self._doubt_over(unit) is not None

    def _doubt_over(self, unit: GovernedUnit) -> Unit | None:
        """The unit that cannot be read yet, if a lockdown in it might confine this one."""
        if not (self.doubt and unit.id and unit.declared_by):
            return None
        trust, named = self.trust_in(unit), named_account(unit.declared_by)
        if unit.id.type == RESOURCE_SET:
            if named or self.lockdown.kustomize.set_account:
                return None
            is_unseen = not self._doubts_all and trust is Trust.UNLESS_LOCKED
            return self._set_doubt or (self._doubt if is_unseen else None)
        if not self._doubt or unit.id.type != KUSTOMIZATION:
            return None
        if self._doubts_all:
            return self._doubt if trust > Trust.FLUX_NAMESPACE or not named else None
        return self._doubt if trust is Trust.UNLESS_LOCKED and self._is_from_elsewhere(unit) else None

    def must_not_build(self, unit: GovernedUnit) -> bool:
        if not (unit.declared_by and (doubt := self._doubt_over(unit))):
            return False
        body = unit.declared_by.body
        is_suspended = dig(body, "spec", "suspend") is True or (
            unit.id is not None
            and unit.id.type == RESOURCE_SET
            and annotation(body, "reconcile") == "disabled"
        )
        return not is_suspended and self._members[doubt.name].trust < Trust.UNLESS_LOCKED <= self.trust_in(
            unit
        )

    def hold(self, unit: GovernedUnit) -> None:
        doubt = self._doubt_over(unit)
        assert doubt
        if doubt.awaited:
            unit.awaited = f"the build of {doubt.name}"
        else:
            message, hint = self._why_held(doubt)
            unit.fail(unit.blame(LockdownError(message, hint=hint)))

    @staticmethod
    def _why_held(doubt: Unit) -> tuple[str, str]:
        return (
            f"it is held back, since {doubt.name} may declare Flux's lockdown and cannot be read",
            "mend that unit, or state the lockdown with --default-service-account, "
            "--no-cross-namespace-refs and --no-remote-bases",
        )

    def _note_origin(self, manifest: Manifest, own: ObjectId, rules: Rules, parent: str | None) -> None:
        """If it, or a unit above it, would stand otherwise without what is only remembered."""
        settings, all_notes = self._context.settings, self._context.lockdown_notes
        notes = list(all_notes.get(parent or "", ()))
        if is_flux(own) and (self.lockdown.note or self._options != settings.lockdown):
            stated = Rules() if self.lockdown.note else rules
            without_options = self._standing(manifest, own, stated, parent, settings.lockdown)
            without_flux = self._standing(manifest, own, stated, parent)
            if without_options != without_flux:
                notes.append(settings.recorded_options().note_as_options)
            if without_options != self._standing(manifest, own, rules, parent, settings.lockdown):
                notes.append(self.lockdown.note)
        if notes:
            all_notes[str(own)] = tuple(dict.fromkeys(notes))

    def conclude(self) -> None:
        """Tells each release how it stands, and holds back what the doubt touches."""
        doubt, standings = self._doubt, self._context.standings
        for member in self._members.values():
            unit = member.unit
            if not (member.is_unbuilt or unit.policy.paused) and self.holds_back(unit):
                self.hold(unit)
            if unit.id and unit.declared_by:
                self._note_origin(unit.declared_by, unit.id, self._rules_for(unit), unit.parent)
            is_doubted = doubt and self._doubts_all
            if doubt and is_doubted and doubt.awaited:
                unit.releases_await = f"the build of {doubt.name}"
            for manifest in member.releases:
                own = manifest.placed(unit.policy.namespace or self._lookup.default_namespace)
                standing = self._standing(manifest, own, self.lockdown.helm, unit.name)
                self._note_origin(manifest, own, self.lockdown.helm, unit.name)
                is_exempt = (own.namespace, named_account(manifest)) in CONTROLLER_ACCOUNTS
                if doubt and is_doubted and not unit.releases_await and is_flux(own) and not is_exempt:
                    standing = standing._replace(refusal=self._why_held(doubt))
                unit.releases[own] = standing
                # Of two that have one name and one file, the stricter counts.
                if (
                    standing.withholding
                    and not standings.get((own, manifest.file), Standing()).is_from_tenant
                ):
                    standings[own, manifest.file] = standing
