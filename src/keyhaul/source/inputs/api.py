"""Reads lists from a JSON API. A list that may be incomplete is an error: what it lacks would be deleted."""

import hashlib
import json
import re
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from keyhaul.errors import SourceError, UnavailableError
from keyhaul.model import Object, dig
from keyhaul.source.download import Access, Download, download
from keyhaul.source.url import GitUrl

PAGE_SIZE = 100
_PAGES = 1000
_NEXT_PAGE = re.compile(r'>;\s*+rel="?next')
_USUAL_WAIT, _LONGEST_WAIT = 60, 3600

_limited_until: dict[tuple[str, bytes], float] = {}
"""By server and credential. GitHub may ban a client that goes on asking."""


class PartialAnswerError(UnavailableError):
    def __init__(self, message: str) -> None:
        hint = "nothing is removed until it gives a whole answer; if this lasts, check spec.url and spec.type"
        super().__init__(message, hint=hint)


class ShiftedListError(PartialAnswerError):
    """The pages do not add up, as when a pull request is closed between two of them."""


class AbsentError(SourceError):
    """The server answered 404."""


class Api:
    """For one listing, all of which must end within `seconds`."""

    def __init__(self, root: str, access: Access, seconds: float) -> None:
        self._root, self._access, self._seconds = root, access, seconds
        self._deadline, self._server = time.monotonic() + seconds, GitUrl(root).server
        credential = access.authorizations.get(self._server, "").encode(errors="replace")
        self._client = self._server, hashlib.sha256(credential).digest()
        self.has_turned_a_page = False

    def items(self, path: str, query: Mapping[str, Any], key: str) -> Iterator[Object]:
        """Each once, by its `key`. A link says only that there is more: the address is always our own."""
        seen: set[str] = set()
        was_promised = False
        for number in range(1, _PAGES + 1):
            self.has_turned_a_page |= number > 1
            answer = self.get(f"{path}?{urlencode({**query, 'page': number})}")
            headers, page, before = answer.headers, self.list_in(answer), len(seen)
            for item in page:
                if (name := text_at(answer.url, item, key)) not in seen:
                    seen.add(name)
                    yield item
            total = _number(headers, "x-total-count", "x-total")
            has_more = bool(_NEXT_PAGE.search(headers.get("link", "")) or headers.get("x-next-page"))
            is_short = total is not None and len(seen) < total
            if len(seen) == before and (has_more or is_short or page):
                raise ShiftedListError(f"{answer.url} answered in part: page {number} adds nothing")
            if was_promised and not page:
                raise ShiftedListError(f"{answer.url} answered in part: page {number} is empty")
            # Gitea sends no link for tags, and a proxy may drop any header.
            may_have_more = total is None and len(page) >= PAGE_SIZE and "link" not in headers
            if not (has_more or is_short or may_have_more):
                return
            was_promised = has_more
        raise SourceError(f"{answer.url} lists more than {_PAGES:,} pages")

    def list_in(self, answer: Download) -> list[Object]:
        found = self.json_in(answer)
        if found is None and answer.headers.get("x-total-count") == "0":  # Gitea's empty repository
            return []
        if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
            raise PartialAnswerError(f"{answer.url} answered with something other than a list")
        return found

    @staticmethod
    def json_in(answer: Download) -> Any:
        try:
            return json.loads(answer.body, parse_constant=int)
        except (ValueError, RecursionError):
            raise PartialAnswerError(f"{answer.url} answered with something other than JSON") from None

    def get(self, path: str) -> Download:
        url = self._root + path
        if _limited_until.get(self._client, 0) > time.time():
            raise self._limited()
        if (left := self._deadline - time.monotonic()) <= 0:
            raise UnavailableError(f"cannot fetch {GitUrl(url)}: no whole answer within {self._seconds:g} s")
        answer = download(url, round(left, 1) or left, self._access, "application/json")
        if answer.server != self._server:  # without the token it would list only what is public
            raise SourceError(
                f"{answer.url} redirects to {answer.server}, which does not get the credentials",
                hint="if the repository has moved there, change spec.url",
            )
        if (until := _end_of_limit(answer)) is not None:
            _limited_until[self._client] = until
            raise self._limited()
        if answer.status == 404:
            raise AbsentError(
                f"cannot fetch {answer.url}: the server answered 404",
                hint="check spec.url; a private repository also needs a token that may read it",
            )
        answer.content()
        return answer

    def _limited(self) -> UnavailableError:
        until = datetime.fromtimestamp(_limited_until[self._client], UTC)
        return UnavailableError(
            f"the rate limit of {self._server} is used up until {until:%H:%M:%S} UTC",
            hint="give the provider a token, or raise its reconcileEvery",
        )


def text_at(url: str, item: Any, *path: str, is_needed: bool = True) -> str:
    value = dig(item, *path)
    if type(value) is int or (isinstance(value, str) and (value or not is_needed)):
        return str(value).encode(errors="replace").decode()
    if value is None and not is_needed:
        return ""
    raise PartialAnswerError(f"{url} answered in part: an item has no {'.'.join(path)}")


def _number(headers: Mapping[str, str], *names: str) -> int | None:
    values = (headers.get(name, "") for name in names)
    return next((int(each) for each in values if re.fullmatch("[0-9]{1,15}", each)), None)


def _end_of_limit(answer: Download) -> float | None:
    """GitHub answers 403 for its limits as well as for a missing right."""
    if answer.status not in (403, 429):
        return None
    headers, now = answer.headers, time.time()
    is_used_up = _number(headers, "x-ratelimit-remaining", "ratelimit-remaining") == 0
    if (wait := _number(headers, "retry-after")) is not None:
        return now + min(wait, _LONGEST_WAIT)
    if is_used_up and (reset := _number(headers, "x-ratelimit-reset", "ratelimit-reset")) is not None:
        return min(reset, now + _LONGEST_WAIT)
    is_limit = is_used_up or answer.status == 429 or b"rate limit" in answer.body.lower()
    return now + _USUAL_WAIT if is_limit else None
