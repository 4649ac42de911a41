"""Follows the Flux Kustomizations and Argo CD Applications of a render, to any depth."""

from dataclasses import replace

from keyhaul import limits
from keyhaul.build.duplicates import as_written, fail_duplicates
from keyhaul.build.lookup import AwaitedError, Lookup
from keyhaul.build.parallel import in_parallel
from keyhaul.build.redaction import redacted
from keyhaul.dialects.declaration import Declaration
from keyhaul.dialects.kinds import KUSTOMIZATION, is_followed, marked
from keyhaul.dialects.paths import Rendered, learn_secrets
from keyhaul.dialects.readers import declaration_of
from keyhaul.errors import KeyhaulError, LimitError, NotFollowedError
from keyhaul.model import ObjectId, Unit
from keyhaul.tree.graph import Graph
from keyhaul.tree.tenants import Cluster, Tenants


def follow(rendered: Rendered, default_namespace: str = "default", cluster: Cluster | None = None) -> None:
    """Adds a unit for each. `cluster` has the variables, keys and sources that the repository lacks."""
    _Walk(rendered, default_namespace, cluster).run()
    _settle_values_files(rendered, default_namespace)
    rendered.context.warnings.extend(fail_duplicates(rendered.units, as_written))
    if not cluster:  # otherwise the sync reports these, and can look for a dependency in the cluster
        graph = Graph(rendered.units, default_namespace)
        rendered.tree_errors.extend([*graph.cycles.values(), *graph.missing()])


def substitute_in_roots(rendered: Rendered, default_namespace: str = "default") -> None:
    for unit in rendered.units:
        _substitute_given(rendered, unit)
    _settle_values_files(rendered, default_namespace)


def _settle_values_files(rendered: Rendered, default_namespace: str) -> None:
    if any(manifest.as_values for unit in rendered.units for manifest in unit.manifests):
        from keyhaul.dialects.flux.values_files import settle_values_files

        rendered.context.warnings.extend(settle_values_files(rendered.units, default_namespace))


def _substitute_given(rendered: Rendered, root: Unit) -> None:
    if given := rendered.context.settings.variables:
        from keyhaul.dialects.flux.variables import Gathered, substitute_in

        substitute_in(rendered.context, root, Gathered().with_given(given))
        if root.errors:
            root.fail()


class _Walk:
    def __init__(self, rendered: Rendered, default_namespace: str, cluster: Cluster | None) -> None:
        self._rendered, self._context = rendered, rendered.context
        self._lookup = Lookup((), default_namespace, rendered.redactor, cluster)
        self._seen: set[ObjectId] = set()
        self._depths: dict[str | None, int] = {None: -1}
        self._due: list[Declaration] = []
        self._waiting: dict[Declaration, ObjectId] = {}
        self._given_up: dict[Declaration, set[ObjectId]] = {}
        self._tenants = Tenants(self._lookup, cluster)
        self._placeholders: list[tuple[Declaration, Unit]] = []

    def run(self) -> None:
        """In rounds, since a unit may need a Secret or a source that any other declares."""
        self._lookup.is_complete = False
        for root in list(self._rendered.units):
            self._start_at(root)
        self._render_all()
        for declaration, parent in self._placeholders:  # last, so that none takes the name of a real unit
            if declaration.unit.id not in self._seen:
                self._enqueue(declaration, parent)
        self._render_all()

    def _render_all(self) -> None:
        while self._due or self._waiting:
            found = [
                each for each, awaited in self._waiting.items() if awaited in self._lookup_for(each).rendered
            ]
            batch, self._due = [*found, *self._due] or self._give_up(), []
            for declaration, awaited in zip(batch, in_parallel(self._render, batch), strict=True):
                self._waiting.pop(declaration, None)
                if awaited:
                    self._waiting[declaration] = awaited
                else:
                    self._accept(declaration.unit)

    def _start_at(self, root: Unit) -> None:
        """A bootstrap declares the very path that it lies in, and its patches and variables hold there."""
        namespace, lookup = self._lookup.default_namespace, self._lookup.with_more(root.manifests)
        for manifest in filter(is_followed, root.manifests):
            declaration = declaration_of(manifest, manifest.placed(namespace))
            path = self._context.synced.resolve(root.name)
            if declaration.covers(self._context, lookup, path):
                declaration.variables = self._context.settings.variables
                declaration.path_manifests, root.manifests, root.skipped = root.manifests, [], []
                self._depths[root.name] = 0
                self._enqueue(declaration, root)
                return
        _substitute_given(self._rendered, root)
        self._accept(root)

    def _give_up(self) -> list[Declaration]:
        """On one object at a time, since the next that a unit needs may still come."""
        batch = self._first_to_give_up()
        for each in batch:
            self._given_up.setdefault(each, set()).add(self._waiting[each])
        return batch

    def _first_to_give_up(self) -> list[Declaration]:
        """Those that may bring what the others wait for."""
        held = {
            each: {manifest.placed(self._lookup.default_namespace) for manifest in each.provisional()}
            for each in self._waiting
        }
        promised, awaited = set[ObjectId]().union(*held.values()), set(self._waiting.values())
        hopeless = [each for each, needed in self._waiting.items() if needed not in promised] or list(
            self._waiting
        )
        return [
            each for each in hopeless if held[each] & awaited or any(map(is_followed, each.provisional()))
        ] or hopeless

    def _lookup_for(self, declaration: Declaration) -> Lookup:
        return self._tenants.lookup_for(declaration.unit, declaration.path_manifests)

    def _render(self, declaration: Declaration) -> ObjectId | None:
        """Returns what it has to wait for."""
        unit, lookup = declaration.unit, self._lookup_for(declaration)
        lookup.given_up = self._given_up.get(declaration, ())
        # Argo CD finds credentials by label, so it waits for no one object but for the rest of the render.
        lookup.is_complete = bool(lookup.given_up) and declaration.manifest.id.type != KUSTOMIZATION
        try:
            context = self._context.with_settings(accounts=lambda: self._tenants.chain_of(unit))
            declaration.render(context, lookup)
        except AwaitedError as waiting:
            return waiting.object_id
        except NotFollowedError as error:
            warning = redacted(error, declaration.manifest, self._rendered.redactor)
            warning.message = f"not followed: {warning.message}"
            self._context.warnings.append(unit.blame(warning))
            unit.manifests, unit.is_followed = [], False
            unit.policy = replace(unit.policy, paused=warning.message, prunes_when_removed=False)
        except KeyhaulError as error:
            unit.errors.append(error)
        if unit.errors:
            errors = [redacted(each, declaration.manifest, self._rendered.redactor) for each in unit.errors]
            unit.manifests, unit.errors = [], [each if each.file else unit.blame(each) for each in errors]
        if unit.errors and unit.policy.paused:  # being broken is a reason to suspend it
            self._context.warnings.extend(unit.errors)
            unit.errors = []
        return None

    def _accept(self, unit: Unit) -> None:
        self._depths[unit.name] = self._depths[unit.parent] + 1
        learn_secrets(self._rendered.redactor, [unit])
        unit.manifests = [marked(self._context, each) for each in unit.manifests]
        hooks_first = sorted(filter(is_followed, unit.manifests), key=lambda each: not each.is_placeholder)
        declared = {each.placed(self._namespace_of(unit)): each for each in hooks_first}
        new = {object_id: each for object_id, each in declared.items() if object_id not in self._seen}
        try:
            if new and self._depths[unit.name] >= limits.UNIT_DEPTH:
                raise LimitError(f"units are nested more than {limits.UNIT_DEPTH} deep")
            if len(self._seen) + len(new) > limits.UNITS:
                raise LimitError(f"the source declares more than {limits.UNITS:,} units")
            self._tenants.publish(unit, self._namespace_of(unit))
        except KeyhaulError as error:
            unit.fail(error if error.file else unit.blame(error))
            return
        for object_id, manifest in new.items():
            if manifest.is_placeholder:
                self._placeholders.append((declaration_of(manifest, object_id), unit))
            else:
                self._enqueue(declaration_of(manifest, object_id), unit)

    def _namespace_of(self, unit: Unit) -> str:
        return unit.policy.namespace or self._lookup.default_namespace

    def _enqueue(self, declaration: Declaration, parent: Unit) -> None:
        assert declaration.unit.id
        declaration.unit.parent = parent.name
        self._seen.add(declaration.unit.id)
        self._rendered.units.append(declaration.unit)
        self._due.append(declaration)
