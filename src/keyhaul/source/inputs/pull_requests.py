"""The pull requests of one repository, as an ApplicationSet sees them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlencode

from keyhaul.errors import SourceError
from keyhaul.model import Object, dig
from keyhaul.source.inputs.api import PAGE_SIZE, AbsentError, Api, PartialAnswerError
from keyhaul.source.inputs.polled import PolledList

_PAGES = 1000
_LIKE_GITHUB = "number head.ref base.ref head.sha user.login"
_FIELDS = {
    "github": _LIKE_GITHUB,
    "gitea": _LIKE_GITHUB,
    "gitlab": "iid source_branch target_branch sha author.username",
    "bitbucket": "id source.branch.name destination.branch.name source.commit.hash author.nickname",
    "bitbucketServer": "id fromRef.displayId toRef.displayId fromRef.latestCommit author.user.name",
    "azuredevops": (
        "pullRequestId sourceRefName targetRefName lastMergeSourceCommit.commitId createdBy.uniqueName"
    ),
}
"""Where each host has the number, the two branches, the commit and the author."""


class PullRequest(NamedTuple):
    number: str
    branch: str
    target_branch: str
    commit: str
    author: str
    title: str
    labels: tuple[str, ...]

    @property
    def key(self) -> str:
        return self.number


@dataclass(frozen=True, repr=False)
class PullRequests(PolledList[PullRequest]):
    repository: str
    """Its path below the root of the API."""
    labels: tuple[str, ...] = ()
    state: str = ""
    """For GitLab, which otherwise lists merged and closed ones too."""
    may_be_absent: bool = False

    def read(self, api: Api) -> Iterator[PullRequest]:
        wanted = set() if self.host == "gitlab" else set(self.labels)  # it filters by labels itself
        try:
            found = {each.number: each for each in map(self._request, self._items(api))}
        except AbsentError:
            if self.may_be_absent and not api.has_turned_a_page:
                return
            raise
        yield from (each for each in found.values() if wanted <= set(each.labels))

    def _request(self, item: Object) -> PullRequest:
        *needed, commit, author = _FIELDS[self.host].split()
        number, branch, target = (self.text(item, each) for each in needed)
        commit, author, title = (self.text(item, each, is_needed=False) for each in (commit, author, "title"))
        if self.host == "azuredevops":
            branch, target = branch.removeprefix("refs/heads/"), target.removeprefix("refs/heads/")
            author = author.partition("@")[0]
        return PullRequest(number, branch, target, commit, author, title, self.names(item.get("labels")))

    def _items(self, api: Api) -> Iterator[Object]:
        if self.host == "gitlab":
            query = {"state": self.state, "labels": ",".join(self.labels), **self.page_size}
            given = {key: each for key, each in query.items() if each}
            return api.items(f"{self.repository}/merge_requests", given, "iid")
        if self.host in ("github", "gitea"):
            return api.items(f"{self.repository}/pulls", {"state": "open", **self.page_size}, "number")
        if self.host == "azuredevops":  # one that has not been tried for a merge has no commit yet
            return (each for each in self._in_envelopes(api) if each.get("lastMergeSourceCommit"))
        return self._in_envelopes(api)

    def _in_envelopes(self, api: Api) -> Iterator[Object]:
        """These hosts say in the body whether there is more. The address is always our own."""
        path = "pull-requests" if self.host == "bitbucketServer" else "pullrequests"
        start: Any = 0
        for number in range(1, _PAGES + 1):
            api.has_turned_a_page |= number > 1
            query = {
                "bitbucket": {"state": "OPEN", "pagelen": 50, "page": number},
                "bitbucketServer": {"limit": PAGE_SIZE, "start": start},
                "azuredevops": {"api-version": "6.0", "$top": PAGE_SIZE, "$skip": (number - 1) * PAGE_SIZE},
            }[self.host]
            body = api.json_in(api.get(f"{self.repository}/{path}?{urlencode(query)}"))
            page = dig(body, "value" if self.host == "azuredevops" else "values")
            if not isinstance(page, list) or not all(isinstance(each, dict) for each in page):
                raise PartialAnswerError(f"{self.server} answered with something other than a list")
            yield from page
            has_more = {
                "bitbucket": body.get("next"),
                "bitbucketServer": body.get("isLastPage") is not True,
                "azuredevops": len(page) >= PAGE_SIZE,
            }[self.host]
            if not has_more:
                return
            if self.host == "bitbucketServer":
                start = self.text(body, "nextPageStart")
        raise SourceError(f"{self.server} lists more than {_PAGES:,} pages")
