"""An Argo CD Application as a unit."""

import copy
from contextlib import suppress
from dataclasses import replace

from keyhaul.build.context import Context
from keyhaul.build.lookup import AwaitedError, Lookup
from keyhaul.build.problems import NotHonouredError
from keyhaul.build.schema import read_spec
from keyhaul.build.sources.git import root_at_hand
from keyhaul.dialects.argo.admission import Admission
from keyhaul.dialects.argo.build import ApplicationBuild
from keyhaul.dialects.argo.destination import ClusterBounds, cluster_named
from keyhaul.dialects.argo.health_scripts import health_scripts
from keyhaul.dialects.argo.hooks import listed, scheduled
from keyhaul.dialects.argo.installation import argo_settings, config_of, require_cleared, terms_of
from keyhaul.dialects.argo.plugins.definitions import plugins_of
from keyhaul.dialects.argo.policy import paused, unit_policy, unknown_options, unreadable_waits
from keyhaul.dialects.argo.project import DEFAULT, Cluster, Project, UnsettledError
from keyhaul.dialects.argo.repositories import Repositories, revision_of
from keyhaul.dialects.argo.settings import warnings_about
from keyhaul.dialects.argo.source import read_source, render_source
from keyhaul.dialects.argo.spec import ApplicationSpec, Source
from keyhaul.dialects.declaration import Declaration
from keyhaul.dialects.destinations import refer_to
from keyhaul.dialects.kinds import is_this_cluster
from keyhaul.errors import InputError, KeyhaulError, NotFollowedError
from keyhaul.model import ClusterRef, Manifest, Mask, Object, ObjectId, Skipped, Unit, UnitPolicy


class Application(Declaration):
    def covers(self, context: Context, lookup: Lookup, path: str) -> bool:
        with suppress(KeyhaulError, AwaitedError):  # rendering will report it
            spec, _ = read_spec(self.manifest.body.get("spec"), ApplicationSpec)
            if not Repositories(context, lookup).may_be_this_cluster(spec.destination):
                return False
            sources = [
                read_source(each, where)[0] for where, each in _sources(self.manifest.body["spec"]).items()
            ]
            # A plugin may turn out not to be followed, and the path would then be left with nothing.
            return not any(each.plugin for each in sources) and any(
                root and root.files is context.synced and root.follow(each.path).path == path
                for each in sources
                if each.path and not each.is_archive
                for root in [root_at_hand(context, each.repo_url, revision_of(each.target_revision))]
            )
        return False

    def render(self, context: Context, lookup: Lookup) -> None:
        body, unit = self.manifest.body, self.unit
        # A spec that cannot be read gives no leave to delete.
        unit.policy = UnitPolicy(paused=paused(body), prunes=False, prunes_when_removed=False)
        spec, unknown = read_spec(body.get("spec"), ApplicationSpec, "Application")
        assert unit.id
        unit.policy = unit_policy(self.manifest, unit.id, spec)
        repositories = Repositories(context, lookup, spec.project or DEFAULT)
        sources = _sources(body["spec"])
        project, admission = self._admit(
            context, lookup, spec, self._cluster(context, lookup, repositories, spec)
        )
        if admission:
            context = admission.confined(context, unit.policy)
            repositories = Repositories(context, lookup, spec.project or DEFAULT)
        if unit.policy.cluster and not self.visits:
            with suppress(UnsettledError):  # to have asked is enough, for its build that comes later
                require_cleared(context, spec.project or DEFAULT)
            refer_to(context, lookup, unit, unit.policy.cluster)
            return
        build = ApplicationBuild(
            self.manifest,
            spec.destination.namespace,
            spec.project,
            _refs(sources),
            repositories,
            [
                *unknown,
                *unreadable_waits(spec.sync_policy),
                *(f"the sync option {each}" for each in unknown_options(spec.sync_policy.sync_options)),
            ],
        )
        with repositories.awaiting_credentials():
            build, parts = self._parts(context.with_settings(for_argocd=True), build, sources, project)
        if errors := [error for part in parts for error in part.errors]:
            unit.fail(*errors)
            return
        found = _last_of_each(parts, build.namespace or lookup.default_namespace)
        found, excluded = argo_settings(context).sifted(found, unit.policy, spec.destination)
        if admission:
            manifests = (each for each in found if isinstance(each, Manifest))
            admission.check_objects(context, manifests, lookup.default_namespace)
        unit.manifests, unit.skipped = [], [each for part in parts for each in part.skipped]
        unit.source = next((part.source for part in parts if part.source), None)
        unit.add([*found, *excluded])
        context.warnings.extend(warnings_about(excluded))
        context.warnings.extend(map(unit.blame, _remarks(build, unit)))

    def _cluster(
        self, context: Context, lookup: Lookup, repositories: Repositories, spec: ApplicationSpec
    ) -> ClusterRef | None:
        """None if the tree shows that it is this one. A Secret that only the cluster has may still say so."""
        if self.visits or repositories.is_this_cluster(spec.destination):
            return self.visits
        return cluster_named(context, lookup, spec.destination, spec.project or DEFAULT)

    def _admit(
        self, context: Context, lookup: Lookup, spec: ApplicationSpec, cluster: ClusterRef | None
    ) -> tuple[Project | None, Admission | None]:
        """Adds to its policy what Argo CD's settings, its project and its cluster's Secret say."""
        unit, terms = self.unit, terms_of(context, spec.project or DEFAULT)
        assert unit.id
        project, home = terms.project, self._home(lookup)
        if project and cluster:
            project = replace(project, clusters=(Cluster(cluster.server, cluster.name, cluster.project),))
        if cluster and not is_this_cluster(cluster.server):
            unit.policy, lookup = replace(unit.policy, cluster=cluster), copy.copy(lookup)
            lookup.cluster = None  # the hub cannot say which namespaces that has
        unit.policy = argo_settings(context).policy(unit.policy, spec.destination)
        admission = Admission(terms, project, spec.destination) if project else None
        if admission:
            sources = _sources(self.manifest.body["spec"]).items()
            admission.check_spec(
                home, {where: read_source(each, where)[0].repo_url for where, each in sources}
            )
            unit.policy = admission.policy(unit.policy, home, lookup)
        if scripts := health_scripts(config_of(context)):
            unit.policy = replace(unit.policy, health_scripts=scripts)
        if project and project.spec.sync_windows:
            from keyhaul.dialects.argo.windows import windows_for

            unit.policy = replace(unit.policy, windows=windows_for(project, unit.id.name, spec.destination))
        if cluster and cluster.namespaces:
            unit.policy = replace(unit.policy, project=ClusterBounds(cluster, unit.policy.project))
        return project, admission

    def _home(self, lookup: Lookup) -> str:
        """Empty where nothing gives it a namespace: it was then meant for Argo CD's."""
        placed = self.unit.id.namespace if self.unit.id else ""
        return self.manifest.id.namespace or ("" if placed == lookup.default_namespace else placed)

    def _parts(
        self, context: Context, build: ApplicationBuild, sources: dict[str, Object], project: Project | None
    ) -> tuple[ApplicationBuild, list[Unit]]:
        """Kept, since a render walks the tree again when it finds a project. The agent keeps builds."""
        earlier: dict[str, tuple[object, object, ApplicationBuild, list[Unit]]]
        earlier = {} if context.reads or context.edited else context.once(Application, dict)
        given = (
            (
                self.manifest.body,
                self.manifest.mask,
                self.visits,
                self.standing,
                context.files.opener.keyring,
            ),
            (
                context.settings.accounts(),
                argo_settings(context).tools,
                plugins_of(context),
                {**vars(context.settings), "accounts": None, "may_look_into": None},
            ),
        )
        must_verify = project and (project.spec.signature_keys or project.spec.source_integrity.git)
        reach, last = context.settings.may_look_into, earlier.get(self.unit.name)
        # Only a project gives a reach, so it also tells whether the keys were confined.
        is_confined_alike = last and (last[1] == reach or last[2].plain_sources == sources.keys())
        if last and last[0] == given and is_confined_alike and not must_verify:
            return last[2:]
        parts = [
            _render(context, build, written, where, self._mask_of(index))
            for index, (where, written) in enumerate(sources.items())
        ]
        # The walk learns from the reads themselves that a build has read a tenant's repository.
        if not context.tenant_reads and not any(part.errors for part in parts):
            earlier[self.unit.name] = given, reach, build, parts
        return build, parts

    def _mask_of(self, source: int) -> Mask:
        has_several = self.manifest.body["spec"].get("sources")
        return self.manifest.mask.below("spec", *(("sources", source) if has_several else ("source",)))


def _sources(spec: Object) -> dict[str, Object]:
    if spec.get("sources"):
        return {f"spec.sources[{index}]": each for index, each in enumerate(spec["sources"])}
    if spec.get("sourceHydrator"):
        raise NotFollowedError("keyhaul has no source hydrator", key_path=("spec", "sourceHydrator"))
    if not isinstance(spec.get("source"), dict):
        raise InputError("an Application needs a source", key_path=("spec",))
    return {"spec.source": spec["source"] | {"ref": ""}}  # a ref counts only among `sources`


def _refs(sources: dict[str, Object]) -> dict[str, Source]:
    refs: dict[str, Source] = {}
    for where, written in sources.items():
        source, _ = read_source(written, where)
        if source.ref and refs.setdefault(source.ref, source) is not source:
            raise InputError("two sources have the same ref", key_path=(where, "ref"))
    return refs


def _render(context: Context, build: ApplicationBuild, written: Object, where: str, mask: Mask) -> Unit:
    try:
        return render_source(context, build, written, where, mask)
    except NotFollowedError as error:
        error.key_path = error.key_path or (where,)
        raise


def _last_of_each(parts: list[Unit], namespace: str) -> list[Manifest | Skipped]:
    """Argo CD takes the last definition of an object. Within one source, that is likely a mistake.

    A hook is no definition of the object of its name, and one that never runs is none of a hook that does.
    """
    last: dict[tuple[ObjectId, bool, bool] | int, tuple[Unit, Manifest]] = {}
    dropped = []
    for part in parts:
        for manifest in map(scheduled, part.manifests):
            role = manifest.placed(namespace), manifest.gives_way, manifest.is_placeholder
            key = role if manifest.body["metadata"].get("name") else len(last)
            if key in last:
                other_part, other = last[key]
                reason = f"{other.id} is defined again in {manifest.place}"
                dropped.append(Skipped(other.file, reason, surprising=other_part is part))
            last[key] = part, manifest
    return [*(manifest for _, manifest in last.values()), *dropped]


def _remarks(build: ApplicationBuild, unit: Unit) -> list[InputError]:
    ignored = build.not_honoured + [
        f"the sync option {option} of {manifest.id}"
        for manifest in unit.manifests
        for option in unknown_options(listed(manifest, "argocd.argoproj.io/sync-options"))
    ]
    return [
        *map(InputError, dict.fromkeys(build.remarks)),
        *[NotHonouredError(f"not honoured: {', '.join(ignored)}")] * bool(ignored),
    ]
