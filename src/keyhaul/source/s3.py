"""A bucket of S3 or its likes, held in memory alone."""

import hashlib
import posixpath
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from keyhaul import limits
from keyhaul.errors import InputError, LimitError, SourceError, UnavailableError
from keyhaul.limits import check_count, check_size
from keyhaul.programs.threads import for_each
from keyhaul.source.archive import MemorySnapshot
from keyhaul.source.charts import Server
from keyhaul.source.download import Download, download
from keyhaul.source.remote import Remote, Shared
from keyhaul.source.snapshot import Origin

PAGE_SIZE = 1000
_OBJECTS_AT_ONCE = 16
_IGNORE_FILE = ".sourceignore"


class Signer(Protocol):
    def signed(self, url: str, region: str, seconds: float) -> str:
        """With the signature in its query, where it is good for that one request."""


class _Listed(NamedTuple):
    key: str
    etag: str
    size: int


class BucketSnapshot(MemorySnapshot):
    def __init__(self, objects: dict[_Listed, bytes], origin: Origin) -> None:
        super().__init__(((posixpath.normpath(each.key), data) for each, data in objects.items()), origin)
        self.objects = objects


@dataclass(frozen=True, repr=False)
class RemoteBucket(Remote[BucketSnapshot]):
    server: Server
    """Its URL is that of the bucket."""
    region: str
    prefix: str
    ignore: str
    signer: Signer | None

    def fetch(self, seconds: float, shared: Shared, last: BucketSnapshot | None) -> BucketSnapshot:
        session, url = _Session(self, seconds), str(self.server)
        listed = sorted(set(session.listing()))
        is_ignored = session.ignore_rules()
        wanted = [each for each in listed if not each.key.endswith("/") and not is_ignored(each.key)]
        self._check(wanted)
        digest = hashlib.sha256("".join(f"{each.key} {each.etag}\n" for each in wanted).encode())
        revision = f"sha256:{digest.hexdigest()}"
        if last and last.version == revision:
            return last
        objects = {each: last.objects[each] for each in wanted if last and each in last.objects}
        missing = [each for each in wanted if each not in objects]
        for_each(missing, lambda each: objects.update({each: session.content(each)}), _OBJECTS_AT_ONCE)
        # Its address does not make it the synced repository, whose files the operator's keys open.
        origin = Origin(url, f"bucket {url}", "", revision=revision)
        return BucketSnapshot({each: objects[each] for each in wanted}, origin)

    def _check(self, wanted: list[_Listed]) -> None:
        for each in wanted:
            check_size(each.key, each.size)
            if each.key.startswith("/") or {".", ".."} & set(each.key.split("/")):
                raise InputError(f"{self.server} holds a key that is no relative path", file=each.key)
            if each.key.count("/") > limits.NESTING:
                raise LimitError(f"the folders of {self.server} are nested more than {limits.NESTING} deep")
        if sum(each.size for each in wanted) > limits.UNPACKED_BYTES:
            raise LimitError(
                f"{self.server} holds more than {limits.UNPACKED_BYTES // 2**20} MiB",
                hint="narrow it with spec.prefix or spec.ignore",
            )


class _Session:
    """All the requests of one fetch share its deadline."""

    def __init__(self, bucket: RemoteBucket, seconds: float) -> None:
        self._bucket, self._access, self._region = bucket, bucket.server.access(), bucket.region
        self._seconds, self._deadline = seconds, time.monotonic() + seconds

    def listing(self) -> Iterator[_Listed]:
        """Raises unless the server says that the listing is whole. What it lacked would be pruned."""
        query = {"list-type": "2", "max-keys": str(PAGE_SIZE), "prefix": self._bucket.prefix}
        tokens, count = set(), 0
        while True:
            page = _xml(self._get("", query).content())
            is_truncated = page is not None and page.findtext("{*}IsTruncated")
            if page is None or not page.tag.endswith("ListBucketResult") or not is_truncated:
                raise SourceError(f"{self._bucket.server} does not answer as S3 does")
            for each in page.iterfind("{*}Contents"):
                key, etag, size = (each.findtext(f"{{*}}{name}") or "" for name in ("Key", "ETag", "Size"))
                if not (key and size.isdecimal() and (etag or key.endswith("/"))):
                    raise SourceError(f"{self._bucket.server} lists an object without its key, size or ETag")
                check_count(count := count + 1)
                yield _Listed(key, etag.strip('"'), int(size))
            if is_truncated == "false":
                return
            if not (token := page.findtext("{*}NextContinuationToken")) or token in tokens:
                raise SourceError(f"{self._bucket.server} lists only a part of its objects")
            tokens.add(token)
            query["continuation-token"] = token

    def ignore_rules(self) -> Callable[[str], bool]:
        """As in Flux, only the file at the bucket's root counts, even if the prefix leaves it out."""
        from pathspec import GitIgnoreSpec

        answer = self._get(_IGNORE_FILE, {})
        text = "" if answer.status == 404 else answer.content().decode("utf-8-sig", "replace")
        try:
            rules = GitIgnoreSpec.from_lines([*text.splitlines(), *self._bucket.ignore.splitlines()])
        except ValueError:
            raise InputError("a line of .sourceignore or spec.ignore is not a valid pattern") from None
        return lambda key: posixpath.basename(key) == _IGNORE_FILE or rules.match_file(key)

    def content(self, listed: _Listed) -> bytes:
        answer = self._get(listed.key, {})
        etag = answer.headers.get("etag", listed.etag).removeprefix("W/").strip('"')
        if answer.status == 404 or (len(answer.content()), etag) != (listed.size, listed.etag):
            raise UnavailableError(f"{answer.url} changed while the bucket was being read")
        return answer.body

    def _get(self, key: str, query: dict[str, str], *, may_move: bool = True) -> Download:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise UnavailableError(
                f"cannot fetch {self._bucket.server}: not read within {self._seconds:g} s",
                hint="narrow it with spec.prefix, or raise spec.timeout and --git-timeout",
            )
        url = f"{self._bucket.server.url}/{quote(key)}"
        url += f"?{urlencode(query, quote_via=quote)}" if query else ""
        signer = self._bucket.signer
        answer = download(signer.signed(url, self._region, left) if signer else url, left, self._access)
        if answer.status in (400, 403) and signer and may_move:  # it may say which region to sign for
            error = _xml(answer.body)
            named = None if error is None else error.findtext("{*}Region")
            region = answer.headers.get("x-amz-bucket-region") or named
            if region and region != self._region and region.replace("-", "").isalnum():
                self._region = region
                return self._get(key, query, may_move=False)
        return answer


def _xml(data: bytes) -> ElementTree.Element | None:
    if b"<!ENTITY" in data or b"\0" in data:  # entities can expand without bound
        return None
    try:
        return ElementTree.fromstring(data)
    except (ElementTree.ParseError, LookupError, ValueError):
        return None
