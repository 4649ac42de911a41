"""The branches, tags, pull requests and environments of GitHub, GitLab and Gitea, as inputs."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlencode

from keyhaul.errors import InputError
from keyhaul.model import Object
from keyhaul.source.inputs.api import PAGE_SIZE, Api, PartialAnswerError, text_at
from keyhaul.source.inputs.filters import Filters, input_id
from keyhaul.source.url import GitUrl

HOSTED = {
    **{host + what: (host, what) for host in ("GitHub", "GitLab", "Gitea") for what in ("Branch", "Tag")},
    "GitHubPullRequest": ("GitHub", "Request"),
    "GiteaPullRequest": ("Gitea", "Request"),
    "GitLabMergeRequest": ("GitLab", "Request"),
    "GitLabEnvironment": ("GitLab", "Environment"),
}
"""By a provider's type, the host and what it lists."""
_SLUG_LENGTH = 63


class _Fields(NamedTuple):
    """Where a host's answers have each part of an input."""

    branch_commit: str
    tag_commit: str
    number: str = "number"
    head: str = "head.ref"
    head_commit: str = "head.sha"
    author: str = "user.login"


_FIELDS = {
    "GitHub": _Fields("commit.sha", "commit.sha"),
    "Gitea": _Fields("commit.id", "commit.sha"),
    "GitLab": _Fields("commit.id", "commit.id", "iid", "source_branch", "sha", "author.username"),
}


def api_of(host: str, address: str) -> str:
    """The address below which the host's API has this repository."""
    url = GitUrl(address)
    steps = unquote(url.path).strip("/").removesuffix(".git").split("/")
    if {"", ".", ".."} & set(steps) or (host != "GitLab" and len(steps) != 2):
        raise InputError("spec.url is not like https://HOST/OWNER/REPOSITORY")
    if host == "GitLab":
        return f"{url.server}/api/v4/projects/{quote('/'.join(steps), safe='')}"
    path = f"repos/{quote('/'.join(steps))}"
    if host == "Gitea":
        return f"{url.server}/api/v1/{path}"
    if url.server == "https://github.com":
        return f"https://api.github.com/{path}"
    is_api = url.host.startswith("api.") or ".api." in url.host
    return f"{url.server}/{path}" if is_api else f"{url.server}/api/v3/{path}"


class Listing:
    def __init__(self, host: str, address: str, api: Api, filters: Filters) -> None:
        self._api, self._filters, self._fields = api, filters, _FIELDS[host]
        self._shown, self._is_gitlab = str(GitUrl(address)), host == "GitLab"
        self._size = {"limit" if host == "Gitea" else "per_page": PAGE_SIZE}
        self._refs = "/repository" if self._is_gitlab else ""

    def of(self, what: str) -> list[Object]:
        lists = {
            "Branch": self._branches,
            "Tag": self._tags,
            "Request": self._requests,
            "Environment": self._environments,
        }
        found = islice(lists[what](), self._filters.limit)
        return [{key: value for key, value in each.items() if value or key == "sha"} for each in found]

    def _text(self, item: Any, path: str, *, is_needed: bool = True) -> str:
        return text_at(self._shown, item, *path.split("."), is_needed=is_needed)

    def _slug(self, name: str) -> str:
        """GitLab's CI_COMMIT_REF_SLUG."""
        return re.sub("[^a-z0-9]", "-", name.lower())[:_SLUG_LENGTH].strip("-") if self._is_gitlab else ""

    def _branches(self) -> Iterator[Object]:
        query: dict[str, Any] = dict(self._size)
        if self._is_gitlab and self._filters.include:
            query["regex"] = self._filters.include
        for item in self._api.items(f"{self._refs}/branches", query, "name"):
            if self._filters.admits(name := self._text(item, "name")):
                commit = self._text(item, self._fields.branch_commit)
                yield {"id": input_id(name), "sha": commit, "branch": name, "slug": self._slug(name)}

    def _tags(self) -> Iterator[Object]:
        items = self._api.items(f"{self._refs}/tags", self._size, "name")
        tags = {self._text(item, "name"): item for item in items}
        for name in self._filters.tags(tags):
            commit = self._text(tags[name], self._fields.tag_commit)
            yield {"id": input_id(name), "sha": commit, "tag": name, "slug": self._slug(name)}

    def _requests(self) -> Iterator[Object]:
        fields, wanted = self._fields, self._filters.labels
        path, query = "/pulls", {"state": "open", **self._size}
        if self._is_gitlab:  # it filters by labels itself, and knows `None` and `Any`
            labels = {"labels": ",".join(wanted)} if wanted else {}
            path, query, wanted = "/merge_requests", {"state": "opened", **labels, **self._size}, ()
        for item in self._api.items(path, query, fields.number):
            branch, names = self._text(item, fields.head), self._labels(item)
            if self._filters.admits(branch) and set(wanted) <= set(names):
                yield {
                    "id": self._text(item, fields.number),
                    "sha": self._text(item, fields.head_commit, is_needed=False),
                    "branch": branch,
                    "author": self._text(item, fields.author, is_needed=False),
                    "title": self._text(item, "title", is_needed=False),
                    "slug": self._slug(branch),
                    "labels": names,
                }

    def _labels(self, item: Object) -> list[str]:
        if not isinstance(labels := item.get("labels") or [], list):
            raise PartialAnswerError(f"{self._shown} answered with labels that are no list")
        return [self._text(each if isinstance(each, dict) else {"name": each}, "name") for each in labels]

    def _environments(self) -> Iterator[Object]:
        for item in self._api.items("/environments", self._size, "id"):
            if self._filters.admits(name := self._text(item, "name")) and (last := self._deployment(item)):
                yield {
                    "id": self._text(item, "id"),
                    "sha": self._text(last, "deployable.commit.id", is_needed=False),
                    "branch": self._text(last, "deployable.ref", is_needed=False),
                    "author": self._text(last, "user.username", is_needed=False),
                    "title": name,
                    "slug": self._text(item, "slug", is_needed=False),
                }

    def _deployment(self, environment: Object) -> Object | None:
        """The newest that counts. A stopped environment comes back as soon as one runs."""
        counts = ("running", "success") if self._text(environment, "state") == "available" else ("running",)
        query = {"environment": self._text(environment, "name"), "order_by": "created_at", "sort": "desc"}
        if "success" in counts:  # it may lie behind any number of failures
            found = self._api.items("/deployments", query | self._size, "id")
        else:
            found = iter(self._api.list_in(self._api.get(f"/deployments?{urlencode(query)}")))
        return next((each for each in found if self._text(each, "status") in counts), None)
