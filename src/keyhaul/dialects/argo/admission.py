"""Holds one Application to its project."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.dialects.argo.installation import PARAMETERS, Terms, is_namespaced
from keyhaul.dialects.argo.project import Cluster, Project, ProjectError, ProjectSpec, is_among
from keyhaul.dialects.argo.spec import Destination
from keyhaul.dialects.kinds import APPLICATION
from keyhaul.model import NAMESPACE, Manifest, ObjectId, UnitPolicy
from keyhaul.source.url import GitUrl

_NAMED_AT_MOST = 10


@dataclass(frozen=True, repr=False)
class _Bounds:
    project: Project
    cluster: Cluster

    @property
    def name(self) -> str:
        return self.project.name

    def check(self, object_id: ObjectId) -> None:
        if rule := self.project.refusal_of_object(self.cluster, object_id):
            raise self.project.error(str(object_id), rule)


class _Reach(NamedTuple):
    """Says whether a chart may look into a namespace. It can be a part of a key."""

    destinations: tuple[Destination, ...]
    cluster: Cluster

    def __call__(self, namespace: str) -> bool:
        project = Project("", ProjectSpec(destinations=self.destinations))
        return project.refusal_of_destination(self.cluster, namespace) is None


class Admission:
    def __init__(self, terms: Terms, project: Project, destination: Destination) -> None:
        self._terms, self._project, self._namespace = terms, project, destination.namespace
        self._cluster = project.cluster_of(destination)

    def policy(self, policy: UnitPolicy, home: str, lookup: Lookup) -> UnitPolicy:
        policy = self._with_namespace(self._with_account(policy, home), lookup)
        return replace(policy, project=_Bounds(self._project, self._cluster))

    def confined(self, context: Context, policy: UnitPolicy) -> Context:
        """A project that may declare Applications in Argo CD's namespace can choose any other."""
        reach = _Reach(self._project.spec.destinations, self._cluster)
        other_application = ObjectId(*APPLICATION, self._terms.namespace, "")
        if policy.service_account or self._project.refusal_of_object(self._cluster, other_application):
            context = context.for_tenant(self._namespace or policy.account_namespace)
        return context.with_settings(may_look_into=reach)

    def check_spec(self, home: str, urls: Mapping[str, str]) -> None:
        """`home` is the Application's own namespace, and `urls` are by the place of their source."""
        project, terms = self._project, self._terms
        if home not in ("", terms.namespace):
            rule = project.refusal_of_home(home)
            if not rule and terms.application_namespaces and not is_among(terms.application_namespaces, home):
                rule = f"application.namespaces in {PARAMETERS} does not list it"
            if rule:
                raise project.error(
                    f"an Application in the namespace {home}", rule, key_path=("spec", "project")
                )
        for where, url in urls.items():
            if rule := project.refusal_of_source(url):
                raise project.error(f"the repository {GitUrl(url)}", rule, key_path=(where, "repoURL"))
        if rule := project.refusal_of_destination(self._cluster, self._namespace):
            raise project.error("this destination", rule, key_path=("spec", "destination"))

    def _with_account(self, policy: UnitPolicy, home: str) -> UnitPolicy:
        project, terms = self._project, self._terms
        written = project.account_for(self._cluster, self._namespace) if terms.impersonates else None
        if written is None and not terms.needs_account:
            return policy
        if not (account := re.fullmatch(r"(?:([-a-z0-9]+):)?([-a-z0-9.]+)", written or "")):
            rule = "destinationServiceAccounts names no valid account for it"
            raise project.error("this destination", rule, key_path=("spec", "destination"))
        namespace = account[1] or self._namespace or home or terms.namespace
        return replace(policy, service_account=account[2], account_namespace=namespace)

    def _with_namespace(self, policy: UnitPolicy, lookup: Lookup) -> UnitPolicy:
        """As in Argo CD, CreateNamespace needs no leave where it has nothing to write."""
        wanted, object_id = policy.namespace_to_create, ObjectId(*NAMESPACE, "", self._namespace)
        if not wanted or not (rule := self._project.refusal_of_object(self._cluster, object_id)):
            return policy
        if wanted["metadata"].keys() != {"name"} or _is_missing(lookup, object_id):
            raise self._project.error(
                f"{object_id}, which CreateNamespace would write", rule, key_path=("spec", "syncPolicy")
            )
        return replace(policy, namespace_to_create=None)

    def check_objects(self, context: Context, manifests: Iterable[Manifest], default_namespace: str) -> None:
        """Hooks too, unless no sync runs them."""
        refused = []
        for manifest in (each for each in manifests if not each.is_placeholder):
            placed = manifest.placed(self._namespace or default_namespace)
            if not is_namespaced(context, placed.type):
                placed = placed._replace(namespace="")
            if rule := self._project.refusal_of_object(self._cluster, placed):
                refused.append((manifest, placed, rule))
        if refused:
            raise self._error_for(refused)

    def _error_for(self, refused: list[tuple[Manifest, ObjectId, str]]) -> ProjectError:
        (first, placed, rule), *others = refused
        details = [f"nor {each} in {manifest.place}: {why}" for manifest, each, why in others]
        if len(details) > _NAMED_AT_MOST:
            details[_NAMED_AT_MOST:] = [f"nor {len(details) - _NAMED_AT_MOST} more"]
        return self._project.error(f"{placed} in {first.place}", rule, details=details)


def _is_missing(lookup: Lookup, namespace: ObjectId) -> bool:
    """With no cluster to ask, it may well be there."""
    if lookup.cluster is None or lookup.cluster(namespace):
        return False
    if any(each.name == namespace.name for each in lookup.matching(NAMESPACE[1])):
        return False
    lookup.await_the_rest()
    return True
