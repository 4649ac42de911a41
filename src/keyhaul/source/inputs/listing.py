"""All that one provider's server lists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from keyhaul.errors import SourceError
from keyhaul.model import Object, dig
from keyhaul.source.charts import Server
from keyhaul.source.github_app import GitHubApp
from keyhaul.source.inputs.api import Api, PartialAnswerError, ShiftedListError
from keyhaul.source.inputs.filters import Filters, input_id
from keyhaul.source.inputs.hosts import HOSTED, Listing, api_of
from keyhaul.source.remote import Shared

SERVICE = "ExternalService"
REGISTRIES = {
    "OCIArtifactTag": "generic",
    "ACRArtifactTag": "azure",
    "ECRArtifactTag": "aws",
    "GARArtifactTag": "gcp",
}
"""By a provider's type, how it logs in."""
_READINGS = 3
_SERVICE_BYTES = 900 * 1024


@dataclass(frozen=True, repr=False)
class Query:
    type: str
    server: Server
    filters: Filters
    app: GitHubApp | None = None
    """Its token takes the place of the server's login."""

    def results(self, seconds: float, shared: Shared, last: Sequence[Object] | None) -> list[Object]:
        """`last` is what it gave before, if that is known."""
        if self.type in REGISTRIES:
            registry = self.server.registry("", seconds, shared)
            tags = self.filters.tags(registry.tags())
            return [{"id": input_id(tag), "tag": tag, "digest": registry.digest(tag)} for tag in tags]
        if self.type == SERVICE:
            return self._from_service(seconds)
        if not self.app:
            return self._from_host(self.server.login, seconds, last)
        try:
            return self._from_host(f"Bearer {self.app.token(seconds)}", seconds, last)
        except SourceError:  # it may have been revoked, or be from before the app was given this repository
            self.app.forget_token()
            raise

    def _from_host(self, login: str | None, seconds: float, last: Sequence[Object] | None) -> list[Object]:
        """An item slips between two pages if one before it goes meanwhile. So a loss must be seen twice."""
        host, what = HOSTED[self.type]
        root = api_of(host, self.server.url)
        api = Api(root, replace(self.server, url=root, login=login).access(), seconds)
        error = ShiftedListError(f"the list at {self.server} kept changing while its pages were read")
        for _ in range(_READINGS):
            try:
                found = Listing(host, self.server.url, api, self.filters).of(what)
            except ShiftedListError as shifted:
                error = shifted
                continue
            if not api.has_turned_a_page or (last is not None and _ids(last) <= _ids(found)):
                return found
            last = found
        raise error

    def _from_service(self, seconds: float) -> list[Object]:
        answer = Api(self.server.url, self.server.access(), seconds).get("")
        if len(answer.body) > _SERVICE_BYTES:
            raise SourceError(f"{self.server} answered with more than 900 KiB")
        if not isinstance(inputs := dig(Api.json_in(answer), "inputs"), list):
            raise PartialAnswerError(f"{self.server} answered with no list of `inputs`")
        if not all(isinstance(dig(each, "id"), str) for each in inputs) or len(_ids(inputs)) < len(inputs):
            raise PartialAnswerError(f"{self.server} answered with an input that has no `id` of its own")
        return inputs[: self.filters.limit]


def _ids(inputs: Sequence[Object]) -> set[Any]:
    return {each["id"] for each in inputs}
