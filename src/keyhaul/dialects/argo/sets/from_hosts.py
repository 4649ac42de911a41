"""The generators that ask a Git host: for pull requests, and for an organization's repositories."""

from collections.abc import Iterable
from typing import Any, Literal, TypeVar
from urllib.parse import quote

import msgspec

from keyhaul.build.go_regexp import compiled
from keyhaul.build.schema import Spec
from keyhaul.dialects.argo.sets.hosts import Host, listed, reach
from keyhaul.dialects.argo.sets.parameters import normalized, slug
from keyhaul.dialects.argo.sets.run import Run
from keyhaul.errors import InputError
from keyhaul.model import Object
from keyhaul.source.inputs.organization import Filter, Organization
from keyhaul.source.inputs.pull_requests import PullRequest, PullRequests

H = TypeVar("H", bound=Host)

_REPOSITORY_PATHS = {
    "github": "/repos/{owner}/{repo}",
    "gitlab": "/projects/{project}",
    "gitea": "/repos/{owner}/{repo}",
    "bitbucketServer": "/api/1.0/projects/{project}/repos/{repo}",
    "bitbucket": "/repositories/{owner}/{repo}",
    "azuredevops": "/{organization}/{project}/_apis/git/repositories/{repo}",
}


class _Generator(Spec, frozen=True):
    requeue_after_seconds: int = 1800
    values: dict[str, str] = msgspec.field(default_factory=dict)
    template: Object = msgspec.field(default_factory=dict)


class _Repository(Host, frozen=True):
    organization: str = ""
    owner: str = ""
    project: str = ""
    repo: str = ""
    labels: tuple[str, ...] = ()
    pull_request_state: str = ""


class _RequestFilter(Spec, frozen=True):
    branch_match: str = ""
    target_branch_match: str = ""
    title_match: str = ""

    @property
    def patterns(self) -> tuple[str, str, str]:
        return self.branch_match, self.target_branch_match, self.title_match

    def admits(self, request: PullRequest) -> bool:
        texts = request.branch, request.target_branch, request.title
        return all(compiled(pattern).search(text) for pattern, text in zip(self.patterns, texts, strict=True))


class _PullRequests(_Generator, frozen=True):
    github: _Repository | None = None
    gitlab: _Repository | None = None
    gitea: _Repository | None = None
    bitbucket_server: _Repository | None = None
    bitbucket: _Repository | None = None
    azuredevops: _Repository | None = None
    filters: tuple[_RequestFilter, ...] = ()
    continue_on_repo_not_found_error: bool = False


class _Organization(Host, frozen=True):
    organization: str = ""
    group: str = ""
    owner: str = ""
    all_branches: bool = False
    exclude_archived_repos: bool = False
    include_archived_repos: bool = False
    include_subgroups: bool = False
    include_shared_projects: bool = True
    topic: str = ""


class _RepositoryFilter(Spec, frozen=True):
    repository_match: str | None = None
    label_match: str | None = None
    branch_match: str | None = None
    paths_exist: tuple[str, ...] | None = None
    paths_do_not_exist: tuple[str, ...] | None = None


class _Repositories(_Generator, frozen=True):
    github: _Organization | None = None
    gitlab: _Organization | None = None
    gitea: _Organization | None = None
    clone_protocol: Literal["", "ssh", "https"] = ""
    filters: tuple[_RepositoryFilter, ...] = ()


def from_pull_requests(run: Run, written: Any, where: str) -> list[Object]:
    spec = run.read(written, _PullRequests, where)
    run.notes.has_pull_requests = True
    hosts = spec.github, spec.gitlab, spec.gitea, spec.bitbucket_server, spec.bitbucket, spec.azuredevops
    kind, host = _first(dict(zip(_REPOSITORY_PATHS, hosts, strict=True)), where)
    _check_patterns((pattern for each in spec.filters for pattern in each.patterns), where)
    names = [
        each
        for each in ("organization", "owner", "project", "repo")
        if f"{{{each}}}" in _REPOSITORY_PATHS[kind]
    ]
    steps = {each: _step(getattr(host, each), f"{where}.{kind}.{each}") for each in names}
    remote = PullRequests(
        kind,
        *reach(run, kind, host, f"{where}.{kind}"),
        _REPOSITORY_PATHS[kind].format(**steps),
        () if kind.startswith("bitbucket") else host.labels,
        host.pull_request_state,
        spec.continue_on_repo_not_found_error,
    )
    sets = [
        {
            "number": request.number,
            "title": request.title,
            "branch": request.branch,
            "branch_slug": slug(request.branch),
            "target_branch": request.target_branch,
            "target_branch_slug": slug(request.target_branch),
            "head_sha": request.commit,
            "head_short_sha": request.commit[:8],
            "head_short_sha_7": request.commit[:7],
            "author": request.author,
            **({"labels": list(request.labels)} if run.templates.is_go else {}),
        }
        for request in listed(run, remote, remote.repository, spec.requeue_after_seconds)
        if not spec.filters or any(each.admits(request) for each in spec.filters)
    ]
    return run.templates.with_values(sets, spec.values, where)


def from_repositories(run: Run, written: Any, where: str) -> list[Object]:
    spec = run.read(written, _Repositories, where)
    kind, host = _first({"github": spec.github, "gitlab": spec.gitlab, "gitea": spec.gitea}, where)
    filters = tuple(Filter(*msgspec.structs.astuple(each)) for each in spec.filters)
    _check_patterns((pattern or "" for each in filters for pattern in each[:3]), where)
    field = {"github": "organization", "gitlab": "group", "gitea": "owner"}[kind]
    step = _step(getattr(host, field), f"{where}.{kind}.{field}")
    query = {
        "include_subgroups": str(host.include_subgroups).lower(),
        "with_shared": str(host.include_shared_projects).lower(),
        "topic": host.topic,
        **({"archived": "true"} if host.include_archived_repos else {}),
    }
    remote = Organization(
        kind,
        *reach(run, kind, host, f"{where}.{kind}"),
        getattr(host, field),
        tuple(query.items()) if kind == "gitlab" else (),
        host.all_branches,
        host.exclude_archived_repos,
        spec.clone_protocol == "https",
        filters,
    )
    sets: list[Object] = [
        {
            "organization": branch.organization,
            "repository": branch.repository,
            "repository_id": branch.repository_id,
            "url": branch.url,
            "branch": branch.name,
            "branchNormalized": normalized(branch.name),
            "sha": branch.commit,
            "short_sha": branch.commit[:8],
            "short_sha_7": branch.commit[:7],
            "labels": ",".join(branch.labels),
        }
        for branch in listed(run, remote, f"/{step}", spec.requeue_after_seconds)
    ]
    return run.templates.with_values(sets, spec.values, where)


def _first(hosts: dict[str, H | None], where: str) -> tuple[str, H]:
    for kind, host in hosts.items():
        if host:
            return kind, host
    raise InputError(
        f"not supported: keyhaul needs one of {', '.join(hosts)} here",
        key_path=(where,),
        hint="for another host, put the parameters into a list or into files in Git",
    )


def _step(name: str, where: str) -> str:
    if name in ("", ".", ".."):
        raise InputError("it needs a name", key_path=(where,))
    return quote(name, safe="", errors="replace")


def _check_patterns(patterns: Iterable[str], where: str) -> None:
    if any(compiled(each) is None for each in patterns):
        raise InputError("a pattern is no regular expression of Go", key_path=(where, "filters"))
