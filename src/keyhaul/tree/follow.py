"""Follows the Flux Kustomizations and Argo CD Applications of a render, to any depth."""

import copy
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from operator import attrgetter

from keyhaul import limits
from keyhaul.build.builds import run_tasks
from keyhaul.build.context import Context
from keyhaul.build.duplicates import DuplicateError, fail_duplicates_in_render
from keyhaul.build.emitted import EmittedUnit
from keyhaul.build.lockdown import GovernedUnit, Lockdown, LockdownError, Standing
from keyhaul.build.lookup import AwaitedError, Lookup
from keyhaul.build.reads import Reads
from keyhaul.build.rendered import Rendered
from keyhaul.build.shield import shielded
from keyhaul.build.tasks import BuildOutcome, remembered
from keyhaul.dialects.flux.installation import may_install_flux
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.kinds import INPUT_PROVIDER, KUSTOMIZATION, RESOURCE_SET, all_marked, is_followed
from keyhaul.dialects.paths import last_with_children, learn_secrets
from keyhaul.dialects.readers import declaration_of
from keyhaul.errors import KeyhaulError, LimitError
from keyhaul.masking.witness import hidden_texts
from keyhaul.model import CRD, Manifest, ObjectId, Unit
from keyhaul.state.pins import RollbackError
from keyhaul.tree.emitted import candidates, doubt_about, emission_for, fill_in
from keyhaul.tree.graph import Graph
from keyhaul.tree.lockdown import Governor, LockdownMemory, Trust
from keyhaul.tree.made_sources import (
    generated_root,
    has_right_roots,
    is_deployed_by,
    publish_made_sources,
    why_not_deployed,
)
from keyhaul.tree.pending import Pending, outbound
from keyhaul.tree.pins import pinning_of
from keyhaul.tree.selections import guard_selections
from keyhaul.tree.tenants import Chain, ClusterQueries, Declared, Tenants, audience, chain_with

_MOST_WALKS = 8


def follow(
    rendered: Rendered, default_namespace: str = "default", cluster: ClusterQueries | None = None
) -> None:
    """Adds a unit for each. `cluster` has the variables, keys and sources that the repository lacks."""
    walk = _walk_under_lockdown(rendered, default_namespace, cluster)
    _fail_broken(rendered)
    if pinning := pinning_of(rendered.context):
        pinning.conclude(rendered)
    guard_selections(rendered.units, default_namespace)
    if walk.has_values_files:
        _settle_values_files(rendered, default_namespace)
    if walk.has_repeats or not cluster:
        rendered.context.warnings.extend(fail_duplicates_in_render(rendered.units, for_cluster=bool(cluster)))
    if not cluster:  # otherwise the sync reports these, and can look for a dependency in the cluster
        graph = Graph(rendered.units, default_namespace)
        rendered.tree_errors.extend(graph.cycles.values())
        for error in graph.missing():
            if rendered.is_visitor(str(error.subject)):  # it depends on the hub's units
                continue
            if doubt := doubt_about(rendered.context, graph, error):
                rendered.context.warnings.append(doubt)
            else:
                rendered.tree_errors.append(error)


def _walk_under_lockdown(rendered: Rendered, namespace: str, cluster: ClusterQueries | None) -> "_Walk":
    """A walk that has built a unit under another lockdown than it then finds is made again."""
    context, roots, broken = rendered.context, rendered.units.copy(), rendered.broken.copy()
    warnings = len(context.warnings)
    last = cluster.last_lockdown if isinstance(cluster, LockdownMemory) else None
    assumed = context.lockdown or last or Lockdown()
    for _ in range(_MOST_WALKS):
        rendered.units[:] = [GovernedUnit(**vars(root)) for root in roots]
        rendered.broken.clear()
        rendered.broken.update(broken)
        context.tenants_objects.clear()
        context.standings.clear()
        context.lockdown_notes.clear()
        outbound(context).clear()
        del context.warnings[warnings:]
        walk = _Walk(rendered, namespace, cluster, assumed)
        if walk.run() and has_right_roots(rendered):
            return walk
        assumed = walk.governor.lockdown
    raise LockdownError(
        "the lockdown of the repository's Flux changes what declares it",
        hint="declare Flux in a unit that runs as flux-system/kustomize-controller",
    )


def substitute_in_roots(rendered: Rendered, default_namespace: str = "default") -> None:
    pinning = pinning_of(rendered.context)
    for root in rendered.units:
        outcome = _finished_root(rendered.context, root, marks=False)
        (pinning.adjusted(root, outcome) if pinning else outcome).fill(root)
    _fail_broken(rendered)
    if pinning:
        pinning.conclude(rendered)
    _settle_values_files(rendered, default_namespace)


def _fail_broken(rendered: Rendered) -> None:
    """Each keeps the policy of its last build, since the units below it have their account from that."""
    for unit in rendered.units if rendered.broken else ():
        if failed := rendered.broken.get(unit.name):
            unit.fail(*map(copy.copy, failed.unit.errors))
            unit.skipped = failed.unit.skipped.copy()


def _settle_values_files(rendered: Rendered, default_namespace: str) -> None:
    if any(map(attrgetter("as_values"), chain.from_iterable(unit.manifests for unit in rendered.units))):
        from keyhaul.dialects.flux.values_files import settle_values_files

        context = rendered.context
        context.warnings += settle_values_files(rendered.units, default_namespace, context.synced.opener.memo)


def _finished_root(context: Context, root: Unit, *, marks: bool) -> BuildOutcome:
    """With the operator's variables."""

    def finish(own: Context, _: Lookup) -> BuildOutcome:
        unit = Unit(root.name, root.manifests.copy(), root.skipped.copy(), root.errors.copy())
        if given := own.settings.variables:
            from keyhaul.dialects.flux.variables import Gathered, substitute_in

            substitute_in(own, unit, Gathered().with_given(given), sends_flux=not marks)
        if unit.errors:
            unit.fail()
            own.note_unknown_input()
        if marks:
            unit.manifests = all_marked(own, unit.manifests)
        outcome = BuildOutcome(unit)
        if context.builds and (earlier := context.builds.last_result(name)):
            outcome.share_with(earlier)
        return outcome

    name, key = ("root", root.name), (root.manifests.copy(), root.skipped.copy(), len(root.errors))
    return remembered(name, key, context, Lookup((), "", context.files.redactor), finish)


class _Walk:
    def __init__(
        self, rendered: Rendered, default_namespace: str, cluster: ClusterQueries | None, assumed: Lockdown
    ) -> None:
        self._rendered, self._context, self._builds = rendered, rendered.context, rendered.builds
        self._lookup = Lookup((), default_namespace, rendered.redactor, cluster)
        self._lookup.is_complete = False
        self._refused = cluster.refused if cluster else {}
        self._pinning = pinning_of(self._context)
        self._seen: set[ObjectId] = set()
        self._depths: dict[str | None, int] = {None: -1}
        self._due: list[Pending] = []
        self._waiting: dict[Pending, ObjectId] = {}
        self._tenants = Tenants(self._lookup, cluster)
        self.governor = Governor(self._context, self._lookup, assumed, cluster)
        self._nodes: dict[str, Pending] = {}
        self._held: list[GovernedUnit] = []
        self._cluster = cluster
        self._emitting: list[EmittedUnit] = []
        """The releases whose charts have yet to be looked into."""
        self._emitted: dict[str, EmittedUnit] = {}
        self._declarers: list[tuple[str, Chain, Declared]] = []
        self._placeholders: list[tuple[Pending, Unit]] = []
        self._other_roots: list[tuple[Manifest, Unit]] = []
        """Those of FluxInstances whose path is not synced, each with the unit that has the instance."""
        self._awaited: dict[str | None, Chain] = {}
        """The units whose build is not known yet, each with its tenants."""
        self._outdated: dict[ObjectId, str] = {}
        """The objects of their last builds, each with its unit."""
        self.has_repeats = self.has_values_files = False
        """Whether any unit has, so that a commit need not go through all manifests to find none."""

    def run(self) -> bool:
        """In rounds, since a unit may need a Secret or a source that any other declares.

        False if it has to be made again, under the lockdown that it has found.
        """
        for root in list(self._rendered.units):
            assert isinstance(root, GovernedUnit)
            (self._take_from_hub if self._rendered.visit else self._start_at)(root)
        if not self._render_all():
            return False
        for node, parent in self._placeholders:  # last, so that none takes the name of a real unit
            if node.id not in self._seen:
                self._enqueue(node, parent)
        for made, parent in self._other_roots:
            if not is_deployed_by(made, self._rendered.units):
                node = Pending(made, made.id)
                node.refusal = why_not_deployed(made, for_cluster=bool(self._cluster))
                self._enqueue(node, parent)
        if not self._render_all() or self._is_outdated(is_final=True):
            return False
        self.governor.conclude()
        self._context.lockdown = None if self.governor.doubt else self.governor.lockdown
        return True

    def _is_outdated(self, *, is_final: bool = False) -> bool:
        governor = self.governor
        return governor.learn([node.unit for node in self._due], is_final=is_final) and (
            not all(map(governor.holds_back, self._held))
            or any(each.standing != self._standing_of_release(each) for each in self._emitted.values())
            or any(
                each.standing not in (None, governor.standing(each.as_built)) for each in self._nodes.values()
            )
        )

    def _next_batch(self) -> list[Pending]:
        """What may be a tenant's comes last, so that it is not built before the lockdown is known."""
        found = [node for node, needed in self._waiting.items() if needed in self._lookup_for(node).rendered]
        due, trust_in = self._due, self.governor.trust_in
        if not (found or due):
            return self._give_up()
        first = [node for node in due if trust_in(node.unit) < Trust.UNLESS_LOCKED]
        if first or any(trust_in(node.unit) < Trust.UNLESS_LOCKED for node in found):
            self._due = [node for node in due if trust_in(node.unit) >= Trust.UNLESS_LOCKED]
            return [*found, *first]
        self._due = []
        return [*found, *due]

    def _holds_back(self, node: Pending) -> bool:
        """Even a build can give a secret away, so no possible tenant is built under a lockdown in doubt."""
        if node.stage or not self.governor.must_not_build(node.unit):
            return False
        self.governor.hold(node.unit)
        self._held.append(node.unit)
        self._accept(node.unit, BuildOutcome(Unit(node.unit.name, errors=node.unit.errors)))
        return True

    def _render_all(self) -> bool:
        while self._due or self._waiting or self._emitting:
            if self._is_outdated():
                return False
            if self._emitting and not self._due and self._follow_charts():
                continue
            batch = [node for node in self._next_batch() if not self._holds_back(node)]
            for node in batch:
                if node.standing is None:
                    node.standing = self.governor.standing(node.as_built)
                node.lookup = self._lookup_for(node)
            outcomes = run_tasks(self._builds, self._context, batch)
            # All of a round see the same objects, so none of them waits for another.
            reasons = [
                each.awaited or self._held_by(node) for node, each in zip(batch, outcomes, strict=True)
            ]
            for node, outcome, reason in zip(batch, outcomes, reasons, strict=True):
                self._waiting.pop(node, None)
                if outcome.needs:
                    self._waiting[node], node.provisional = outcome.needs, outcome.provisional
                    outcome.fill(node.unit)
                    node.stage += 1
                    node.unit.reads_tenant = outcome.reads_tenant
                    self.governor.note(node.unit, list(filter(may_install_flux, node.provisional)))
                elif reason:
                    self._put_off(node, reason, outcome.unit)
                else:
                    if self._builds and not outcome.has_failed:
                        self._builds.deliver(node)
                    elif self._builds and (
                        last := last_with_children(self._builds, self._context, node, outcome)
                    ):
                        self._rendered.broken[node.unit.name], outcome = outcome, last
                    self._accept(node.unit, outcome)
        return True

    def _follow_charts(self) -> bool:
        """Once nothing else can be built, so that the repository comes first. False if none had its turn."""
        if any(needed in self._lookup_for(node).rendered for node, needed in self._waiting.items()):
            return False
        units, self._emitting = self._emitting, []
        waiting = []
        for unit in sorted(units, key=lambda each: len(self._tenants.chain_above(each))):
            if unit.name in self._emitted:
                continue
            unit.standing = self._standing_of_release(unit)
            lookup = self._tenants.lookup_for(unit).with_more(())
            lookup.is_complete = not (self._waiting or self._due or self._emitting)
            context, visit = self._context, self._rendered.visit
            if visit and unit.name in visit.lookups:
                context, lookup = visit.context, visit.lookups[unit.name]
            try:
                emission = emission_for(context, self._cluster, lookup, unit)
            except AwaitedError:
                waiting.append(unit)
                continue
            if emission:
                ids = [each.id for each in (*emission.objects, *emission.holders)]
                self._accept_emitted(unit, fill_in(self._context, unit, emission, self._taken(unit, ids)))
        self._emitting += waiting
        return len(waiting) < len(units)

    def _taken(self, unit: EmittedUnit, ids: list[ObjectId]) -> dict[ObjectId, tuple[str, Manifest]]:
        """What a tenant declares outside its namespace displaces nothing."""
        above, taken = self._tenants.chain_above(unit), {}
        for name, tenants, declared in self._declarers:
            for object_id in declared.objects.keys() & ids:
                below = audience(tenants, object_id.namespace)
                if above[: len(below)] == below:
                    taken[object_id] = name, declared.objects[object_id]
        return taken

    def _accept_emitted(self, unit: EmittedUnit, built: Unit) -> None:
        """A tenant's chart or values may be its own, so what they declare counts as from its repository."""
        self._emitted[unit.name] = unit
        self._rendered.units.append(unit)
        if self._depths[unit.parent] >= limits.UNIT_DEPTH:
            built.fail(unit.blame(LimitError(f"units are nested more than {limits.UNIT_DEPTH} deep")))
        holders = Unit(unit.name, unit.holders)
        learn_secrets(self._rendered.redactor, [holders])
        hidden = [each for each in (*built.manifests, *unit.holders) if each.mask]
        self._rendered.redactor.learn(lambda: (text for each in hidden for text in hidden_texts(each)))
        self._accept(unit, BuildOutcome(built, reads_tenant=unit.standing.withholding is not None))
        if unit.errors:
            unit.holders = []
            return
        self._tenants.publish(unit, declared := Declared(unit.holders, self._lookup.default_namespace))
        if tenant := self.governor.author(unit).repository_of:
            self._context.tenants_objects.update(dict.fromkeys(declared.objects, tenant))

    def _take_from_hub(self, unit: GovernedUnit) -> None:
        """It is built already. One that only keeps its place declares nothing here but releases."""
        if not unit.runs_on:
            self._accept(unit, BuildOutcome(replace(unit, source=None), reads_tenant=unit.reads_tenant))
            return
        self._depths[unit.name] = self._depths[unit.parent] + 1
        self.governor.note(unit, [])
        self._look_into_charts(unit, unit.manifests, unit.policy.namespace)

    def _look_into_charts(self, unit: Unit, releases: list[Manifest], namespace: str) -> None:
        for manifest in candidates(self._context, self._cluster, releases, namespace):
            own = manifest.placed(namespace)
            self._emitting.append(EmittedUnit(str(own), id=own, declared_by=manifest, parent=unit.name))

    def _standing_of_release(self, unit: EmittedUnit) -> Standing:
        """The hub has settled a visitor's."""
        if not self._rendered.is_visitor(unit.name):
            return self.governor.standing_of_release(unit)
        parent = next(each for each in self._rendered.units if each.name == unit.parent)
        assert isinstance(parent, GovernedUnit)
        assert unit.id
        return parent.releases.get(unit.id, Standing())

    def _start_at(self, root: GovernedUnit) -> None:
        """A bootstrap declares the very path that it lies in, and its patches and variables hold there."""
        namespace, manifests = self._lookup.default_namespace, root.manifests.copy()

        def find_bootstrap(context: Context, lookup: Lookup) -> int | None:
            if not any(map(is_followed, manifests)):
                return None
            path, lookup = context.synced.resolve(root.name), lookup.with_more(manifests)
            for index, each in enumerate(manifests):
                if is_followed(each) and declaration_of(each, each.placed(namespace)).covers(
                    context, lookup, path
                ):
                    return index
            return None

        offline = self._context.with_settings(offline=True)  # no other repository can be the synced one
        index = remembered(("bootstrap", root.name), (manifests,), offline, self._lookup, find_bootstrap)
        made = generated_root(self._rendered, self._lookup, root) if index is None else [manifests[index]]
        if not made:
            outcome = _finished_root(self._context, root, marks=True)
            learn_secrets(self._rendered.redactor, [outcome.unit])
            self._accept(root, outcome)
            return
        node = Pending(made[0], made[0].placed(namespace))
        if self._pinning and self._pinning.past_of(root.name):
            error = RollbackError(
                f"the objects of this path are those of {node.id}", hint="roll back that unit"
            )
            self._accept(root, BuildOutcome(Unit(root.name, errors=[root.blame(error)])))
            return
        node.variables = self._context.settings.variables
        node.path_manifests, root.manifests, root.skipped = [*made[1:], *root.manifests], [], []
        self._depths[root.name] = 0
        if root.awaited:
            self._awaited[root.name] = ()
        self.governor.note(root, [], is_unbuilt=self._is_unbuilt(root))
        self._enqueue(node, root)

    def _give_up(self) -> list[Pending]:
        """On one object at a time, since the next that a unit needs may still come.

        The batch is empty if all that would give up have to wait for a unit that is awaited.
        """
        batch = []
        for node in self._first_to_give_up():
            needed = self._waiting[node]
            if holder := self._may_yet_declare(needed, node.above):
                del self._waiting[node]
                self._put_off(node, _build_of(holder), node.unit)
            else:
                node.given_up |= {needed}
                batch.append(node)
        return batch

    def _first_to_give_up(self) -> list[Pending]:
        """Those that may bring what the others wait for."""
        held = {
            node: {manifest.placed(self._lookup.default_namespace) for manifest in node.provisional}
            for node in self._waiting
        }
        promised, awaited = set[ObjectId]().union(*held.values()), set(self._waiting.values())
        hopeless = [node for node, needed in self._waiting.items() if needed not in promised] or list(
            self._waiting
        )
        # Any of the others may declare an artifact's generator.
        hopeless = [node for node in hopeless if self._waiting[node].kind != "ExternalArtifact"] or hopeless
        bringing = [
            node
            for node in hopeless
            if held[node] & awaited
            or any(is_followed(each) or each.id.type == INPUT_PROVIDER for each in node.provisional)
        ]
        # Nothing is known of what a ResourceSet makes until it has its providers.
        sets = [node for node in hopeless if node.id.type == RESOURCE_SET and not node.provisional]
        return bringing or sets or hopeless

    def _lookup_for(self, node: Pending) -> Lookup:
        lookup = self._tenants.lookup_for(node.unit)
        if node.path_manifests or node.given_up:
            lookup = lookup.with_more(node.path_manifests)
            lookup.given_up = node.given_up
            # Argo CD finds credentials by label, so it waits for the whole rest of the render.
            lookup.is_complete = bool(node.given_up) and node.id.type != KUSTOMIZATION
        return shielded(lookup, node.standing or Standing(), self._context.tenants_objects)

    def _may_yet_declare(self, object_id: ObjectId, asker: Chain) -> str | None:
        """An awaited unit whose object of this name would count for the asker."""
        for name, tenants in self._awaited.items():
            below = audience(tenants, object_id.namespace)
            # With no namespace it stands for any, and a tenant's objects in its own count for all.
            if not object_id.namespace or asker[: len(below)] == below:
                return name
        return None

    def _held_by(self, node: Pending) -> str | None:
        """A new build is not given out if it rests on what an awaited unit declared earlier."""
        if not self._awaited or not self._builds:
            return None
        for reads in self._builds.undelivered_reads(node):
            if node.unit.parent in self._awaited:
                return _build_of(node.unit.parent)
            if holder := self._awaited_holder(reads, node.above):
                return _build_of(holder)
        return None

    def _awaited_holder(self, reads: Reads, asker: Chain) -> str | None:
        found = [*reads.objects, *(each for selected in reads.selections.values() for each in selected)]
        if holder := next(filter(None, map(self._outdated.get, found)), None):
            return holder
        if (CRD[1], None) in reads.selections:  # a schema decides the type of a substituted value
            return next((name for name, above in self._awaited.items() if asker[: len(above)] == above), None)
        return None

    def _put_off(self, node: Pending, reason: str, so_far: Unit) -> None:
        """With its last build, so that its children and its claims stay."""
        assert self._builds
        node.unit.awaited = reason
        last = self._builds.last_delivered(self._context, node)
        self._accept(node.unit, last or BuildOutcome(Unit(so_far.name, policy=so_far.policy)))

    def _is_unbuilt(self, unit: Unit) -> bool:
        if unit.policy.cluster:  # whatever it declares, that is not for this cluster
            return False
        is_dark = unit.policy.paused and not unit.manifests and unit.is_followed
        return bool(unit.errors or unit.awaited or is_dark or unit.name in self._rendered.broken)

    def _govern(self, unit: GovernedUnit, outcome: BuildOutcome) -> None:
        """An earlier build that stands in for this one may be from before the lockdown."""
        node = self._nodes.get(unit.name)
        unit.built_under = standing = (node and node.standing) or Standing()
        unit.reads_tenant = outcome.reads_tenant or standing.is_from_tenant
        if standing.default_account not in ("", unit.policy.service_account):
            unit.policy = replace(unit.policy, service_account=standing.default_account)
            unit.reads_tenant = standing.withholding is not None

    def _note(self, unit: GovernedUnit, outcome: BuildOutcome, declared: Declared | None = None) -> None:
        is_unbuilt, source = self._is_unbuilt(unit), None
        if is_unbuilt and (read := self._rendered.broken.get(unit.name, outcome).unit.source):
            with suppress(KeyhaulError):
                source = None if unit.awaited else self._context.snapshot_of(read)
        self.governor.note(
            unit,
            declared.flux if declared else [],
            declared.releases if declared else (),
            is_tenant=bool(chain_with(self._tenants.chain_above(unit), unit)),
            is_unbuilt=is_unbuilt,
            source=source,
        )

    def _accept(self, unit: GovernedUnit, outcome: BuildOutcome) -> None:
        outcome = self._pinning.adjusted(unit, outcome) if self._pinning else outcome
        outcome.fill(unit)
        self._govern(unit, outcome)
        if unit.policy.cluster and unit.is_followed and not self._rendered.visit:
            unit.runs_on = unit.policy.cluster.name
            outbound(self._context)[unit.name] = self._nodes[unit.name]
        self._depths[unit.name] = self._depths[unit.parent] + 1
        if errors := self._refused.get(unit.name):
            unit.fail(*errors)
            self._note(unit, outcome)
            return
        if outcome.unit.source and not (
            unit.awaited or outcome.has_failed or unit.name in self._rendered.broken
        ):
            unit.revision = self._context.revision_of(outcome.unit.source)
        namespace = unit.policy.namespace or self._lookup.default_namespace
        if outcome.summary is None or outcome.summary[0] != namespace:
            outcome.summary = namespace, Declared(unit.manifests, namespace)
        declared: Declared = outcome.summary[1]
        self._note(unit, outcome, declared)
        author = self.governor.author(unit)
        self.has_repeats |= declared.has_repeats
        self.has_values_files |= declared.has_values_files
        if unit.awaited:
            self._awaited[unit.name] = chain_with(self._tenants.chain_above(unit), unit)
            self._outdated |= dict.fromkeys((*declared.objects, *declared.hooks), unit.name)
        new = {object_id: each for object_id, each in declared.units.items() if object_id not in self._seen}
        try:
            if new and self._depths[unit.name] >= limits.UNIT_DEPTH:
                raise LimitError(f"units are nested more than {limits.UNIT_DEPTH} deep")
            if len(self._seen) + len(new) > limits.UNITS:
                raise LimitError(f"the source declares more than {limits.UNITS:,} units")
            self._refuse_namesakes(declared, namespace)
            self._check_pinned(unit)
            self._tenants.publish(unit, declared, has_no_home=bool(author.repository_of and not author.home))
        except KeyhaulError as error:
            unit.fail(error if error.file else unit.blame(error))
            self._note(unit, outcome)
            return
        roots = publish_made_sources(
            self._rendered, self._lookup, declared, chain_with(self._tenants.chain_above(unit), unit)
        )
        self._other_roots += ((each, unit) for each in roots)
        if author.repository_of:
            self._context.tenants_objects.update(dict.fromkeys(declared.objects, author.repository_of))
        self._declarers.append((unit.name, chain_with(self._tenants.chain_above(unit), unit), declared))
        self._look_into_charts(unit, declared.releases, namespace)
        for object_id, manifest in new.items():
            if manifest.is_placeholder:
                self._placeholders.append((Pending(manifest, object_id), unit))
            else:
                self._enqueue(Pending(manifest, object_id), unit)

    def _check_pinned(self, unit: Unit) -> None:
        if (node := self._nodes.get(unit.name)) and node.past:
            self._tenants.check_pinned(unit, node.manifest)

    def _refuse_namesakes(self, declared: Declared, namespace: str) -> None:
        if not self._rendered.visit:
            return
        for object_id in (*declared.units, *(each.placed(namespace) for each in declared.releases)):
            if self._rendered.is_visitor(str(object_id)):
                raise DuplicateError(
                    f"it declares {object_id}, and the hub declares a unit of that name for this cluster",
                    hint="rename one of them",
                )

    def _enqueue(self, node: Pending, parent: Unit) -> None:
        node.unit.parent = parent.name
        if self._pinning and not is_release(node.id) and (past := self._pinning.past_of(node.unit.name)):
            node.pin(past)
        node.above = self._tenants.chain_above(node.unit)
        self._seen.add(node.id)
        self._nodes[node.unit.name] = node
        self._rendered.units.append(node.unit)
        self._due.append(node)


def _build_of(name: str | None) -> str:
    return f"the build of {name}"
