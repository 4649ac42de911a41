"""Finds Argo CD's namespace, and those of its objects that their units were allowed to declare."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, runtime_checkable

from keyhaul.build.lookup import Lookup
from keyhaul.build.namespaces import Scopes
from keyhaul.dialects.argo.installation import (
    CONFIG_MAP,
    GPG_KEYS,
    KNOWN_HOSTS,
    NOTIFICATIONS,
    PARAMETERS,
    SECRET_TYPE,
    SETTINGS,
    Installation,
)
from keyhaul.dialects.argo.project import DEFAULT
from keyhaul.dialects.argo.spec import Destination
from keyhaul.dialects.argo_itself import IMAGE_UPDATER_NAME, INSTANCE, ITSELF, chart_name
from keyhaul.dialects.flux.arguments import listed
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.kinds import APP_PROJECT, APPLICATION, APPLICATION_SET
from keyhaul.errors import KeyhaulError
from keyhaul.model import CRD, SECRET, Manifest, ObjectId, Unit, dig
from keyhaul.redact import Redactor
from keyhaul.tree.tenants import Chain, ClusterQueries, chain_with

USUAL_NAMESPACE = "argocd"
_KINDS = {APP_PROJECT[1], CONFIG_MAP[1], SECRET[1], CRD[1]}


@runtime_checkable
class _Discovering(Protocol):
    def is_namespaced(self, kind: tuple[str, str]) -> bool | None: ...


@dataclass(frozen=True, repr=False, eq=False)
class Declarer:
    """What matters here of one unit. The agent keeps it, so a unit that breaks takes no project along."""

    name: str
    id: ObjectId | None
    manifest: Manifest | None
    parent: "Declarer | None"
    tenants: Chain
    namespace: str
    """For objects that name none."""
    objects: tuple[Manifest, ...] | None
    """Argo CD's own, and CRDs. None if it has never been built."""
    refused: str = ""
    """The unit that built those in one walk, and failed in the next. They refuse it, and permit nothing."""

    @classmethod
    def of(
        cls, unit: Unit, parent: "Declarer | None", objects: tuple[Manifest, ...] | None, refused: str
    ) -> "Declarer":
        tenants = chain_with(parent.tenants if parent else (), unit)
        return cls(
            unit.name, unit.id, unit.declared_by, parent, tenants, unit.policy.namespace, objects, refused
        )

    @cached_property
    def project(self) -> str | None:
        """None unless it is an Application."""
        if not self.manifest or self.manifest.id.type != APPLICATION:
            return None
        return str(dig(self.manifest.body, "spec", "project") or DEFAULT)

    @cached_property
    def keeper(self) -> "Declarer | None":
        """The nearest Application: itself, or one above it."""
        return self if self.project else self.parent and self.parent.keeper

    @cached_property
    def projects(self) -> frozenset[str]:
        """Those that have a say in what it declares."""
        above = self.parent.projects if self.parent else frozenset[str]()
        return above | {self.project} if self.project else above

    @cached_property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    @property
    def is_operators(self) -> bool:
        return not self.projects and not self.tenants

    @property
    def destination(self) -> Destination:
        written = dig(self.manifest and self.manifest.body, "spec", "destination")
        return Destination(*(str(dig(written, key) or "") for key in ("server", "name", "namespace")))


Declared = tuple[Declarer, Manifest]


def objects_of(unit: Unit) -> tuple[Manifest, ...]:
    found = [each for each in unit.manifests if each.id.kind in _KINDS and _matters(each)]
    for each in unit.manifests:
        if each.unsent == ITSELF and _makes_settings(each, unit.manifests):
            named = listed(dig(each.body, "spec", "valuesFrom"))
            holders = [(dig(one, "kind"), dig(one, "name")) for one in named]
            found += [each, *(one for one in unit.manifests if (one.id.kind, one.id.name) in holders)]
    return tuple(found)


def _makes_settings(manifest: Manifest, beside: list[Manifest]) -> bool:
    if is_release(manifest.id):
        return chart_name(manifest, beside) not in ("argocd-operator", IMAGE_UPDATER_NAME)
    return manifest.id.type in (INSTANCE, (INSTANCE[0], "NotificationsConfiguration"))


def _matters(manifest: Manifest) -> bool:
    kind = manifest.id.type
    if manifest.is_placeholder:
        return False
    if kind == SECRET:
        return bool(dig(manifest.body, "metadata", "labels", SECRET_TYPE))
    if kind == CONFIG_MAP:
        texts = data.values() if isinstance(data := manifest.body.get("data"), dict) else ()
        return manifest.id.name in (SETTINGS, PARAMETERS, GPG_KEYS, KNOWN_HOSTS, NOTIFICATIONS) or any(
            isinstance(each, str) and "ConfigManagementPlugin" in each for each in texts
        )
    return kind in (APP_PROJECT, CRD)


class Survey:
    def __init__(
        self,
        declarers: Mapping[str, Declarer],
        default_namespace: str,
        cluster: ClusterQueries | None,
        redactor: Redactor,
    ) -> None:
        """A parent comes before its children."""
        self._declarers, self._default_namespace = declarers, default_namespace
        self._cluster, self._redactor = cluster, redactor
        every = [(each, manifest) for each in declarers.values() for manifest in each.objects or ()]
        self._scopes = Scopes(manifest for _, manifest in every)
        self.declared = [each for each in every if each[1].id.type != CRD and _matters(each[1])]
        self._installers = [each for each in every if each[1].unsent == ITSELF and each[1].id.type != CRD]
        self.namespace = self._find_namespace()
        self._at_home: dict[ObjectId, list[Declared]] = {}
        for declarer, manifest in self.declared:
            # The operator's own argocd-cm holds wherever it is.
            is_settings = manifest.id.type == CONFIG_MAP and manifest.id.name == SETTINGS
            written = manifest.id.namespace or declarer.namespace
            if written == self.namespace or (declarer.is_operators and (not written or is_settings)):
                placed = manifest.id._replace(namespace=self.namespace)
                self._at_home.setdefault(placed, []).append((declarer, manifest))
        self._unread: dict[ObjectId, str] = {}
        if self._installers:
            self._add_generated()

    def _add_generated(self) -> None:
        """What the tree declares itself comes first."""
        from keyhaul.secrets.stand_in import holds_stand_in
        from keyhaul.tree.argo.installers import home_of, made_by

        written = set(self._at_home)
        for by, installer in self._installers:
            namespace = by.namespace or self._default_namespace
            if (home_of(installer) or by.namespace or self.namespace) != self.namespace:
                continue
            try:
                made = made_by(
                    installer, namespace, Lookup(by.objects or (), namespace, self._redactor, self._cluster)
                )
            except KeyhaulError as error:
                made, key = [], ObjectId(*CONFIG_MAP, self.namespace, SETTINGS)
                is_sealed = holds_stand_in([each.body for each in by.objects or () if each.mask])
                if key not in written and not by.tenants and not is_sealed:
                    self._unread[key] = f"{SETTINGS} comes from the values of {installer.id}: {error.message}"
            for manifest in made:
                if (key := manifest.id._replace(namespace=self.namespace)) not in written:
                    self._at_home.setdefault(key, []).append((by, manifest))

    @cached_property
    def installation(self) -> Installation:
        """Global projects and a project's own Secrets change who may declare what, so it is judged twice."""
        return self._judged(self._judged(None)) if self._at_home else self._installation({}, {})

    @cached_property
    def refused(self) -> dict[ObjectId, str]:
        """The objects that count although their unit was then refused, each with that unit."""
        counted = self.installation.lookup.objects
        return {
            key: by.refused
            for key, candidates in self._at_home.items()
            for by, manifest in candidates
            if by.refused and counted.get(key) is manifest
        }

    def may_declare(self, declarer: Declarer, object_id: ObjectId, known: Installation | None = None) -> bool:
        """Whether its project and its tenants let it, and each unit above it was let declare the next."""
        known = known or self.installation
        if not self.permits(declarer, object_id, known):
            return False
        if self._cluster and not all(self._cluster.may_create(each, object_id) for each in declarer.tenants):
            return False
        while declarer.parent and declarer.id:
            if not self.permits(declarer.parent, declarer.id, known):
                return False
            declarer = declarer.parent
        return True

    def permits(self, declarer: Declarer, object_id: ObjectId, known: Installation | None = None) -> bool:
        """A project does not bind Flux, but it keeps a Kustomization below it out of Argo CD's affairs."""
        keeper, known = declarer.keeper, known or self.installation
        is_argos = object_id.namespace == self.namespace or object_id.group == APPLICATION[0]
        if not keeper or not keeper.project or not (keeper is declarer or is_argos):
            return True
        if declarer.id and declarer.id.type == APPLICATION_SET and object_id.type == APPLICATION:
            return True  # it generates them beside itself, and was judged there
        try:
            project = known.terms(keeper.project).project
            return not project or not project.refusal_of_object(
                project.cluster_of(keeper.destination), object_id
            )
        except KeyhaulError:
            return False

    def _judged(self, earlier: Installation | None) -> Installation:
        """A project is settled before the declarations that it governs, so none of those can widen it."""
        settled: dict[ObjectId, Declared | None] = {}
        doubts: dict[ObjectId, str] = {}
        pending = {key: each for key, each in self._at_home.items() if key.type == APP_PROJECT}

        def so_far() -> Installation:
            # What an earlier judgement took from the project itself must not vouch for it again.
            lent = earlier.lookup.objects.items() if earlier else ()
            more = {key: each for key, each in lent if key not in settled and key.name not in at_stake}
            return self._installation(settled, doubts, more)

        while pending:
            waiting = {key.name for key in pending}
            ready = _governed_by_none(pending, waiting) or _outermost_of_a_circle(pending)
            at_stake = {key.name for key in ready or pending}
            if not ready:
                doubts |= {key: f"{key} is declared only by projects that it governs" for key in pending}
                break
            known = so_far()
            for key, candidates in ready.items():
                pending[key] = [each for each in pending[key] if not any(each is one for one in candidates)]
                if (chosen := self._choose(key, candidates, known, doubts)) or not pending[key]:
                    settled[key] = chosen
                    del pending[key]
        at_stake = set()
        known = so_far()
        for key, candidates in self._at_home.items():
            if key.type != APP_PROJECT:
                settled[key] = self._choose(key, candidates, known, doubts)
            elif not settled.get(key) and (tenant := self._short_of_rights(key, known)):
                doubts[key] = f"{tenant.name} declares {key}, and its ServiceAccount may not create it"
        return self._installation(settled, doubts)

    def _short_of_rights(self, key: ObjectId, known: Installation) -> Declarer | None:
        """It may be about to get them. Until then the project must not count as missing."""
        found = (by for by, _ in self._at_home[key] if by.tenants and self.permits(by, key, known))
        if key.name == DEFAULT or not (tenant := next(found, None)):
            return None
        with suppress(KeyhaulError):  # its Applications report that
            return None if known.lookup.find(key) else tenant
        return None

    def passed_over(self) -> Iterator[Declared]:
        """The AppProjects in Argo CD's namespace that their units were not allowed to declare."""
        for key, candidates in self._at_home.items():
            if key.type == APP_PROJECT:
                yield from (each for each in candidates if not self.may_declare(each[0], key))

    def _choose(
        self, key: ObjectId, candidates: list[Declared], known: Installation, doubts: dict[ObjectId, str]
    ) -> Declared | None:
        allowed = [each for each in candidates if self.may_declare(each[0], key, known)]
        allowed = [each for each in allowed if each[0].is_operators] or allowed
        for declarer, manifest in allowed[1:]:
            if any(manifest.body.get(part) != allowed[0][1].body.get(part) for part in ("spec", "data")):
                doubts[key] = f"{allowed[0][0].name} and {declarer.name} declare {key} differently"
        return allowed[0] if allowed else None

    def _installation(
        self,
        settled: Mapping[ObjectId, Declared | None],
        doubts: Mapping[ObjectId, str],
        more: Mapping[ObjectId, Manifest] | None = None,
    ) -> Installation:
        cluster, found = self._cluster, {key: each for key, each in settled.items() if each}
        lookup = Lookup((), self.namespace, self._redactor, cluster)
        lookup.objects.add({**(more or {}), **{key: manifest for key, (_, manifest) in found.items()}})
        return Installation(
            self.namespace,
            lookup,
            self._scopes,
            cluster.is_namespaced if isinstance(cluster, _Discovering) else lambda _: None,
            frozenset(each.placed(by.namespace or self._default_namespace) for by, each in found.values()),
            {**self._unread, **doubts},
        )

    def _find_namespace(self) -> str:
        """Only what no project or tenant governs has a say. A team could declare an argocd-cm of its own."""
        operators = [manifest for declarer, manifest in self.declared if declarer.is_operators]
        settings = _namespaces(each for each in operators if each.id.name == SETTINGS)
        projects = _namespaces(each for each in operators if each.id.type == APP_PROJECT)
        outermost = list(dict.fromkeys(self._outermost()))
        if not (settings or projects or outermost) and (installed := self._installed_in()):
            return installed
        outermost = outermost or self._of_sets()
        with_projects = [each for each in (*settings, *outermost) if each in projects]
        if with_projects or settings:
            return next(iter(sorted(with_projects or settings, key=lambda each: each not in settings)))
        if USUAL_NAMESPACE in (*outermost, *projects) or not (outermost or projects):
            return USUAL_NAMESPACE
        for each in (*outermost, USUAL_NAMESPACE) if self._cluster else ():
            with suppress(KeyhaulError):
                if self._cluster and self._cluster(ObjectId(*CONFIG_MAP, each, SETTINGS)):
                    return each
        return projects[0] if projects else outermost[0]

    def _installed_in(self) -> str:
        if not (installers := [each for by, each in self._installers if by.is_operators]):
            return ""
        from keyhaul.tree.argo.installers import home_of

        return home_of(installers[0])

    def _of_sets(self) -> list[str]:
        """A set's Applications would be beside it. Its cluster generator makes none until this is known."""
        homes = (
            each.manifest.id.namespace or each.parent.namespace
            for each in self._declarers.values()
            if each.manifest
            and each.manifest.id.type == APPLICATION_SET
            and each.parent
            and each.is_operators
        )
        return list(dict.fromkeys(filter(None, homes)))

    def _outermost(self) -> Iterator[str]:
        """A root Application that names no namespace leaves that to its children."""
        found: dict[int, list[str]] = {}
        levels: dict[Declarer | None, int] = {None: 0}
        for each in self._declarers.values():
            level = levels[each.parent]
            levels[each] = level + bool(each.project)
            if not (each.project and each.manifest and each.parent) or each.parent.tenants:
                continue
            if each.parent.projects <= {DEFAULT} and (
                home := each.manifest.id.namespace or each.parent.namespace
            ):
                found.setdefault(level, []).append(home)
        return iter(found[min(found)] if found else ())


def _namespaces(manifests: Iterable[Manifest]) -> list[str]:
    return list(dict.fromkeys(each.id.namespace for each in manifests if each.id.namespace))


def _governed_by_none(
    pending: Mapping[ObjectId, list[Declared]], waiting: set[str]
) -> dict[ObjectId, list[Declared]]:
    found = {
        key: [each for each in candidates if each[0].projects.isdisjoint(waiting)]
        for key, candidates in pending.items()
    }
    return {key: each for key, each in found.items() if each}


def _outermost_of_a_circle(pending: Mapping[ObjectId, list[Declared]]) -> dict[ObjectId, list[Declared]]:
    """As in a bootstrap. A project that only its own Applications declare does not hold the outermost yet."""
    others = {key.name for key, each in pending.items() if any(key.name not in by.projects for by, _ in each)}
    free = [
        (by.depth, key.name not in by.projects, key, index)
        for key, candidates in pending.items()
        for index, (by, _) in enumerate(candidates)
        if by.projects.isdisjoint(others)
    ]
    if not free:
        return {}
    *_, key, index = min(free)
    return {key: [pending[key][index]]}
