"""A declared unit on its way through one render, and its build."""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from keyhaul.build.context import Context
from keyhaul.build.lockdown import GovernedUnit, Standing
from keyhaul.build.lookup import AwaitedError, Lookup
from keyhaul.build.redaction import redacted
from keyhaul.build.tasks import BuildOutcome, problems_of
from keyhaul.dialects.declaration import Declaration
from keyhaul.dialects.kinds import all_marked
from keyhaul.dialects.paths import learn_secrets
from keyhaul.dialects.readers import declaration_of
from keyhaul.errors import KeyhaulError, LeftAloneError, NotFollowedError
from keyhaul.model import ClusterRef, Manifest, ObjectId, Unit
from keyhaul.tree.tenants import Chain, chain_with

if TYPE_CHECKING:
    from keyhaul.build.past import Past

_NOTHING: frozenset[ObjectId] = frozenset()


def outbound(context: Context) -> dict[str, "Pending"]:
    """The units of the last walk that are for other clusters."""
    return context.once(outbound, dict)


class Pending:
    """Its reader is made only if it has to be built."""

    def __init__(self, manifest: Manifest, object_id: ObjectId) -> None:
        self.manifest, self.id = manifest, object_id
        self.unit = GovernedUnit(str(object_id), id=object_id, declared_by=manifest)
        self.name: Hashable = object_id
        self.stage = 0
        self.variables: Mapping[str, str] = {}
        self.path_manifests: list[Manifest] = []
        """If it takes the place of a path: the operator's variables, and what the path itself rendered."""
        self.above: Chain = ()
        self.lookup: Lookup
        self.given_up: frozenset[ObjectId] = _NOTHING
        self.provisional: list[Manifest] = []
        self.standing: Standing | None = None
        """Settled when its build begins."""
        self.refusal: NotFollowedError | None = None
        self.visits: ClusterRef | None = None
        self._declaration: Declaration | None = None
        self.past: Past | None = None

    def pin(self, past: "Past") -> None:
        """Its unit stays declared as it is today. No build from before the pin may stand in for this one."""
        past = past.beside(self.manifest)
        self.manifest, self.past = past.in_place_of(self.manifest), past
        self.name = self.name, past.moment

    @property
    def as_built(self) -> Unit:
        """For the lockdown to judge."""
        return replace(self.unit, declared_by=self.manifest) if self.past else self.unit

    @property
    def key(self) -> tuple[Any, ...]:
        variables, refusal = bool(self.variables), type(self.refusal)
        return (
            self.manifest,
            self.above,
            self.given_up,
            variables,
            self.standing,
            refusal,
            self.visits,
            self.past,
        )

    def on_a_visit(self, cluster: ClusterRef) -> "Pending":
        """For its build on the cluster that it names, once the hub's tree is complete."""
        other = Pending(self.unit.declared_by or self.manifest, self.id)
        other.name, other.visits = ("visitor", self.id), cluster
        other.above, other.standing, other.lookup = self.above, self.standing, copy.copy(self.lookup)
        other.lookup.is_complete = True
        return other

    def so_far(self) -> Unit:
        unit = Unit(self.unit.name, id=self.id, declared_by=self.manifest)
        if self._declaration:
            unit.policy = self._declaration.unit.policy
        return unit

    def build(self, context: Context, lookup: Lookup) -> BuildOutcome:
        assert self.standing is not None
        if self.past and self.past.awaited:
            return BuildOutcome(self.so_far(), awaited=self.past.awaited)
        # A later stage or walk may take over what an earlier one has read.
        theirs = context.once(("tenant reads", self.id, self.standing), set[Hashable])
        context = context.taking_for(self.id).noting(theirs)
        if self._declaration is None:
            self._declaration = declaration_of(self.manifest, self.id)
            self._declaration.variables, self._declaration.standing = self.variables, self.standing
            self._declaration.visits = self.visits
        declaration, unit, redactor = self._declaration, self._declaration.unit, context.files.redactor
        above = self.above
        try:
            if self.past:
                lookup = self.past.over(lookup)
            context = context.under(self.standing._replace(past=self.past) if self.past else self.standing)
            if self.refusal:
                raise self.refusal
            declaration.render(context.with_settings(accounts=lambda: chain_with(above, unit)), lookup)
        except AwaitedError as waiting:
            return BuildOutcome(
                self.so_far(),
                waiting.object_id,
                declaration.provisional(),
                reads_tenant=bool(theirs),
            )
        except NotFollowedError as error:
            warning = redacted(error, self.manifest, redactor)
            warning.message = f"not followed: {warning.message}"
            context.warnings.append(unit.blame(warning))
            unit.manifests, unit.is_followed = [], False
            is_meant = isinstance(error, LeftAloneError) or bool(unit.policy.paused)
            unit.policy = replace(
                unit.policy, paused=warning.message, is_unsupported=not is_meant, prunes_when_removed=False
            )
        except KeyhaulError as error:
            unit.errors.append(error)
        if unit.errors:
            errors = [redacted(each, self.manifest, redactor) for each in unit.errors]
            unit.manifests = []
            unit.errors = [each.at(each.file) if each.file else unit.blame(each) for each in errors]
        problems = problems_of(unit.errors)
        if unit.errors and unit.policy.paused:  # being broken is a reason to suspend it
            context.warnings.extend(unit.errors)
            unit.errors = []
        unit.manifests = all_marked(context, unit.manifests, self.manifest)
        learn_secrets(redactor, [unit])
        return BuildOutcome(unit, problems=problems, reads_tenant=bool(theirs))
