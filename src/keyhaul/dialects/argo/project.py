"""An AppProject, and what it permits. Each `refusal_of` gives the rule that forbids a thing, or None."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec

from keyhaul.build.schema import Spec
from keyhaul.dialects.argo.paths import Matcher, glob
from keyhaul.dialects.argo.spec import Destination
from keyhaul.errors import InputError
from keyhaul.model import ObjectId

DEFAULT = "default"
_MERGED = (
    *("source_repos", "destinations", "destination_service_accounts", "sync_windows"),
    *("cluster_resource_whitelist", "cluster_resource_blacklist"),
    *("namespace_resource_whitelist", "namespace_resource_blacklist"),
)


class ProjectError(InputError):
    """An Application asks for what its project does not permit."""


class UnsettledError(InputError):
    """Nobody can say yet what an Application's project permits."""


class Kind(Spec, frozen=True):
    group: str = ""
    kind: str = ""


class NamedKind(Kind, frozen=True):
    name: str = ""


class DestinationAccount(Spec, frozen=True):
    server: str
    default_service_account: str
    namespace: str = ""


class SignatureKey(Spec, frozen=True):
    key_id: str = msgspec.field(name="keyID")


class Gpg(Spec, frozen=True):
    mode: Literal["none", "head", "strict"]
    keys: tuple[str, ...] = ()


class _Repo(Spec, frozen=True):
    url: str


class _GitPolicy(Spec, frozen=True):
    repos: tuple[_Repo, ...]
    gpg: Gpg


class _GitIntegrity(Spec, frozen=True):
    policies: tuple[_GitPolicy, ...]


class _Integrity(Spec, frozen=True):
    git: _GitIntegrity | None = None


class Window(Spec, frozen=True):
    kind: str = ""
    schedule: str = ""
    duration: str = ""
    time_zone: str = ""
    applications: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    and_operator: bool = False
    manual_sync: bool = False
    sync_overrun: bool = False
    description: str = ""


class ProjectSpec(Spec, frozen=True):
    source_repos: tuple[str, ...] = ()
    source_namespaces: tuple[str, ...] = ()
    destinations: tuple[Destination, ...] = ()
    destination_service_accounts: tuple[DestinationAccount, ...] = ()
    permit_only_project_scoped_clusters: bool = False
    cluster_resource_whitelist: tuple[NamedKind, ...] = ()
    cluster_resource_blacklist: tuple[NamedKind, ...] = ()
    namespace_resource_whitelist: tuple[Kind, ...] | None = None
    """None permits every kind, and an empty list permits none."""
    namespace_resource_blacklist: tuple[Kind, ...] = ()
    signature_keys: tuple[SignatureKey, ...] = ()
    source_integrity: _Integrity = _Integrity()
    sync_windows: tuple[Window, ...] = ()
    # These only serve Argo CD's own pages and API.
    description: Any = None
    roles: Any = None
    orphaned_resources: Any = None

    def with_more(self, other: "ProjectSpec") -> "ProjectSpec":
        """What a project takes over from a global one."""
        more = {
            name: (*(getattr(self, name) or ()), *added)
            for name in _MERGED
            if (added := getattr(other, name))
        }
        return msgspec.structs.replace(self, **more)


class Cluster(NamedTuple):
    """This cluster, under one of the addresses that Argo CD knows it by."""

    server: str = "https://kubernetes.default.svc"
    name: str = "in-cluster"
    project: str = ""


@dataclass(frozen=True, repr=False)
class Project:
    name: str
    spec: ProjectSpec
    """With what its global projects and its own Secrets add."""
    clusters: tuple[Cluster, ...] = (Cluster(),)
    """The first is for a destination that names none of them."""

    def cluster_of(self, destination: Destination) -> Cluster:
        server = destination.server.rstrip("/")
        named = (each for each in self.clusters if server == each.server or destination.name == each.name)
        return next(named, self.clusters[0])

    def refusal_of_source(self, url: str) -> str | None:
        # A slash at the end names the same repository, and must not get it past a denial.
        address, bare, is_listed = _normal(url), _normal(url.strip().rstrip("/")), False
        for written in self.spec.source_repos:
            pattern = _normal(written.removeprefix("!"))
            if not written.startswith("!"):
                is_listed |= pattern == "*" or (matches(pattern, address, "**") and "/../" not in address)
            elif matches(pattern, address, "**") or matches(pattern, bare, "**"):
                return "sourceRepos denies it"
            else:
                is_listed = True  # as in Argo CD, a denial permits all that it does not match
        return None if is_listed else "sourceRepos does not list it"

    def refusal_of_home(self, namespace: str) -> str | None:
        """For an Application outside Argo CD's namespace."""
        return (
            None if is_among(self.spec.source_namespaces, namespace) else "sourceNamespaces does not list it"
        )

    def refusal_of_destination(self, cluster: Cluster, namespace: str) -> str | None:
        where, is_listed = f"the namespace {namespace}" if namespace else "an empty namespace", False
        for each in self.spec.destinations:
            by_name, by_server = _fits(each.name, cluster.name), _fits(each.server, cluster.server)
            by_namespace = _fits(each.namespace, namespace)
            if (by_name or by_server) and by_namespace:
                is_listed = True
            elif (
                (each.name.startswith("!") and not by_name)
                or (each.server.startswith("!") and not by_server and by_namespace)
                or (each.namespace.startswith("!") and not by_namespace and by_server)
            ):
                return f"destinations denies {where} of this cluster"
        if not is_listed:
            return f"destinations does not list {where} of this cluster"
        if self.spec.permit_only_project_scoped_clusters and cluster.project != self.name:
            return "permitOnlyProjectScopedClusters is set, and no cluster Secret gives it this cluster"
        return None

    def refusal_of_object(self, cluster: Cluster, placed: ObjectId) -> str | None:
        """`placed` has a namespace exactly if its kind has."""
        spec, scope = self.spec, "namespace" if placed.namespace else "cluster"
        allowed = spec.namespace_resource_whitelist if placed.namespace else spec.cluster_resource_whitelist
        denied = spec.namespace_resource_blacklist if placed.namespace else spec.cluster_resource_blacklist
        if allowed is not None and not _lists(allowed, placed):
            return f"{scope}ResourceWhitelist does not list it"
        if _lists(denied, placed):
            return f"{scope}ResourceBlacklist lists it"
        return self.refusal_of_destination(cluster, placed.namespace) if placed.namespace else None

    def account_for(self, cluster: Cluster, namespace: str) -> str | None:
        """As it is written: NAME or NAMESPACE:NAME."""
        for each in self.spec.destination_service_accounts:
            if matches(each.server, cluster.server) and matches(each.namespace, namespace):
                return each.default_service_account
        return None

    def signatures_for(self, url: str) -> Gpg | None:
        git, legacy = self.spec.source_integrity.git, self.spec.signature_keys
        if git is None:
            return Gpg(mode="head", keys=tuple(each.key_id for each in legacy)) if legacy else None
        found = [each.gpg for each in git.policies if _covers([repo.url for repo in each.repos], url)]
        if found[1:]:
            raise self.error("a repository", "more than one policy of sourceIntegrity matches it")
        return found[0] if found and found[0].mode != "none" else None

    def error(self, what: str, rule: str, **place: Any) -> ProjectError:
        return ProjectError(
            f"the project {self.name} does not permit {what}: {rule}",
            hint=f"change the Application, or have the AppProject {self.name} permit it",
            **place,
        )


def matches(pattern: str, text: str, slashes: Literal["any", "**"] = "any") -> bool:
    return _matcher(pattern, slashes)(text)


def is_among(patterns: Iterable[str], name: str) -> bool:
    """Each is a glob, or a regular expression between slashes."""
    return any(
        _searches(each[1:-1], name) if re.fullmatch("/.*/", each) else matches(each, name)
        for each in patterns
    )


@lru_cache(4096)
def _matcher(pattern: str, slashes: Literal["any", "**"]) -> Matcher:
    if pattern == "*" and slashes == "any":
        return lambda _: True
    if not re.search(r"[*?\[{\\]", pattern):
        return lambda text: text == pattern
    return glob(pattern.replace("**/", "**\\/"), slashes, braces=True)  # that slash is not optional here


def _searches(pattern: str, text: str) -> bool:
    """RE2 lacks lookahead, which Argo CD's manual uses to leave names out, so that one form is read here."""
    import re2

    if found := re.fullmatch(r"\^\(\(\?!(.*)\)\.\)\*\$", pattern):
        return not _searches(found[1], text)
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.search(pattern, text, options) is not None
    except re2.error:
        raise InputError(f"/{pattern}/ is not a regular expression of RE2", hint="use globs") from None


def _fits(pattern: str, text: str) -> bool:
    return not matches(pattern[1:], text) if pattern.startswith("!") else matches(pattern, text)


def _lists(kinds: Iterable[Kind], object_id: ObjectId) -> bool:
    return any(
        matches(each.kind, object_id.kind)
        and matches(each.group, object_id.group)
        and (not isinstance(each, NamedKind) or matches(each.name or "*", object_id.name))
        for each in kinds
    )


def _covers(patterns: list[str], url: str) -> bool:
    """Argo CD compares the address as written. Here no other spelling of it gets past a policy."""
    if any(matches(each[1:], url) for each in patterns if each.startswith("!")):
        return False
    bare = _normal(url.strip().rstrip("/"))
    return any(matches(each, url) or matches(_normal(each), bare) for each in patterns if each[:1] != "!")


def _normal(url: str) -> str:
    url = url.strip().lower()
    if re.fullmatch(r"[^/:]*@[^@]+", url):  # as scp writes it
        url = url.replace(":", "/", 1)
    return url.removesuffix(".git").removeprefix("ssh://")
