"""The repositories of one organization at GitHub, GitLab or Gitea, by branch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote, urlencode

from keyhaul.model import Object
from keyhaul.source.inputs.api import AbsentError, Api
from keyhaul.source.inputs.polled import PolledList

_FIELDS = {
    "github": "owner.login name ssh_url clone_url",
    "gitea": "owner.login name ssh_url html_url",
    "gitlab": "namespace.full_path path ssh_url_to_repo http_url_to_repo",
}
"""Where each host has a repository's owner, its name and its two addresses."""


class Branch(NamedTuple):
    organization: str
    repository: str
    repository_id: str
    url: str
    labels: tuple[str, ...]
    name: str
    commit: str = ""

    @property
    def key(self) -> tuple[str, str]:
        return self.repository_id, self.name


class Filter(NamedTuple):
    """The patterns are valid regular expressions of Go."""

    repository: str | None = None
    label: str | None = None
    branch: str | None = None
    paths_exist: tuple[str, ...] | None = None
    paths_do_not_exist: tuple[str, ...] | None = None

    @property
    def is_for_branches(self) -> bool:
        return any(each is not None for each in (self.branch, self.paths_exist, self.paths_do_not_exist))


@dataclass(frozen=True, repr=False)
class Organization(PolledList[Branch]):
    name: str
    query: tuple[tuple[str, str], ...] = ()
    """For GitLab's list of projects."""
    all_branches: bool = False
    leaves_out_archived: bool = False
    over_https: bool = False
    filters: tuple[Filter, ...] = ()

    def read(self, api: Api) -> Iterator[Branch]:
        """As in Argo CD, one filter about repositories must hold, and then one about branches."""
        of_branches = [each for each in self.filters if each.is_for_branches]
        of_repositories = [each for each in self.filters if not each.is_for_branches and each != Filter()]
        for default in list(self._repositories(api)):
            if self._is_admitted(api, default, of_repositories):
                yield from (
                    each for each in self._branches(api, default) if self._is_admitted(api, each, of_branches)
                )

    def _repositories(self, api: Api) -> Iterator[Branch]:
        name, (owner, short, ssh, https) = quote(self.name, safe=""), _FIELDS[self.host].split()
        path = f"/groups/{name}/projects" if self.host == "gitlab" else f"/orgs/{name}/repos"
        for item in api.items(path, dict(self.query) | self.page_size, "id"):
            if self.leaves_out_archived and item.get("archived"):
                continue
            found = Branch(
                self.name if self.host == "gitea" else self.text(item, owner),
                self.text(item, short),
                self.text(item, "id"),
                self.text(item, https if self.over_https else ssh),
                self.names(item.get("topics") or item.get("tag_list")),
                self.text(item, "default_branch", is_needed=False),
            )
            if self.host == "gitea":  # Argo CD takes the labels of its issues there
                labels = api.items(f"{self._path(found)}/labels", self.page_size, "id")
                found = found._replace(labels=self.names(list(labels)))
            yield found

    def _path(self, branch: Branch) -> str:
        if self.host == "gitlab":
            return f"/projects/{quote(branch.repository_id, safe='')}/repository"
        return f"/repos/{quote(branch.organization, safe='')}/{quote(branch.repository, safe='')}"

    def _branches(self, api: Api, default: Branch) -> list[Branch]:
        path = f"{self._path(default)}/branches"
        items: list[Object] = []
        if self.all_branches:
            items = list(api.items(path, self.page_size, "name"))
        elif default.name:
            try:
                items = [api.json_in(api.get(f"{path}/{quote(default.name, safe='')}"))]
            except AbsentError:  # it has no commit yet
                return []
        commit = "commit.sha" if self.host == "github" else "commit.id"
        return [
            default._replace(name=self.text(each, "name"), commit=self.text(each, commit)) for each in items
        ]

    def _is_admitted(self, api: Api, branch: Branch, filters: list[Filter]) -> bool:
        import re2

        def finds(pattern: str | None, *texts: str) -> bool:
            return pattern is None or any(re2.search(pattern, each) for each in texts)

        return not filters or any(
            finds(each.repository, branch.repository)
            and finds(each.branch, branch.name)
            and finds(each.label, *branch.labels)
            and all(self._has(api, branch, path) for path in each.paths_exist or ())
            and not any(self._has(api, branch, path) for path in each.paths_do_not_exist or ())
            for each in filters
        )

    def _has(self, api: Api, branch: Branch, written: str) -> bool:
        path, ref = written.rstrip("/"), urlencode({"ref": branch.name})
        places = [f"contents/{quote(path)}?{ref}"]
        if self.host == "gitlab":
            places = [f"files/{quote(path, safe='')}?{ref}", f"tree?{ref}&{urlencode({'path': path})}"]
        for place in places:
            try:
                if api.json_in(api.get(f"{self._path(branch)}/{place}")):
                    return True
            except AbsentError:
                continue
        return False
