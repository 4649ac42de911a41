"""Asks a registry about one image: its tags, and their digests and build times."""

import hashlib
import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any, TypeVar

from keyhaul.errors import KeyhaulError, UnavailableError
from keyhaul.images.choosing import Built, is_wanted
from keyhaul.model import dig
from keyhaul.source.charts import Server
from keyhaul.source.connections import Connections
from keyhaul.source.download import Access, Download, download
from keyhaul.source.registry import MANIFESTS, Registry, digest_of, is_digest, json_of

T = TypeVar("T")

AT_ONCE = 8
"""Requests to one registry."""
_PAUSES = (0.25, 0.5, 1.0)
_LONGEST_PAUSE = 5.0
"""A longer wait is left to a later scan."""
_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 15.0, 6 * 3600.0
_PROBE_SECONDS = 3.0
_PLATFORMS = 64
_TIME = re.compile(r"(\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d)(?:\.(\d+))?([Zz]|[+-]\d\d:\d\d)", re.ASCII)
_BUILDPACKS_TIME = 315532801
_TIME_LABELS = ("org.opencontainers.image.created", "org.label-schema.build-date")


class _SilenceError(UnavailableError):
    pass


class Host:
    """What the images of one registry share, if they have the same login."""

    def __init__(self, server: Server, slots: threading.Semaphore) -> None:
        self.server, self.slots = server, slots
        self.scheme = ""
        """The one that has worked."""
        self.not_before = 0.0
        self.refusals = 0
        """Rounds of 429 since the last good answer."""
        self.silences = 0
        """Questions in a row that got no answer."""

    @cached_property
    def access(self) -> Access:
        access = self.server.access()
        return replace(access, connections=Connections(access.tls, access.proxy))


class ImageClient(Registry):
    """For many threads. Each question has `seconds` from when it is its turn."""

    def __init__(self, host: Host, path: str, seconds: float) -> None:
        server = host.server
        super().__init__(
            f"{server.url}/{path}",
            server.login,
            host.access,
            insecure=host.scheme == "http",
            seconds=seconds,
            cache=None,
            identity_token=server.identity_token,
            identity=server.identity,
        )
        self._shared = host
        self._turn = threading.local()
        self._logging_in = threading.Lock()

    def all_tags(self) -> list[str]:
        return self._in_turn(self.tags)

    def find(self, tag: str) -> str | None:
        """Its digest, or None if the registry says that it has no such tag."""

        def ask() -> str | None:
            # Docker Hub counts a GET of a manifest as a pull, but no HEAD.
            answer = self._get(f"manifests/{tag}", MANIFESTS, "HEAD")
            if answer.status == 200 and is_digest(digest := answer.headers.get("docker-content-digest", "")):
                return digest
            if answer.status != 404 and not _is_busy(answer):
                answer = self._get(f"manifests/{tag}", MANIFESTS)
            return None if answer.status == 404 else f"sha256:{hashlib.sha256(answer.content()).hexdigest()}"

        return self._in_turn(ask)

    def builds(self, digest: str, platforms: Sequence[str]) -> tuple[Built, ...]:
        """Of an index, only the images for these platforms are read."""
        return self._in_turn(lambda: self._builds(digest, platforms))

    def _builds(self, digest: str, platforms: Sequence[str]) -> tuple[Built, ...]:
        manifest = self._manifest(digest)[0]
        if not isinstance(listed := dig(manifest, "manifests"), list):
            return self._built(manifest)
        builds: list[Built] = []
        for entry in listed[:_PLATFORMS]:
            platform = _platform(dig(entry, "platform"))
            is_attestation = platform == "unknown/unknown"
            if not is_attestation and is_wanted(platform, platforms) and (image := digest_of(entry)):
                answer = self._get(f"manifests/{image}", MANIFESTS)
                if answer.status != 404:  # a mirror may hold only some platforms
                    found = self._built(json_of(answer))
                    builds += (each._replace(platform=platform or each.platform) for each in found)
        return tuple(builds)

    def _built(self, manifest: Any) -> tuple[Built, ...]:
        descriptor = dig(manifest, "config")
        kind = str(dig(descriptor, "mediaType"))
        if not (digest := digest_of(descriptor)) or not kind.endswith(
            ("image.v1+json", "image.config.v1+json")
        ):
            return ()
        config = json_of(self._get(f"blobs/{digest}"))
        labels = (
            dig(config, part, "Labels", name)
            for name in _TIME_LABELS
            for part in ("config", "container_config")
        )
        labelled = next(filter(None, map(_nanoseconds, labels)), None)
        return (Built(_platform(config), _nanoseconds(dig(config, "created")), labelled),)

    def _in_turn(self, ask: Callable[[], T]) -> T:
        host = self._shared
        with host.slots:
            if host.silences >= AT_ONCE:  # or each of its images would wait for a deadline of its own
                raise UnavailableError(f"the registry {self._host} does not answer", hint="check the network")
            self._turn.deadline = time.monotonic() + self._seconds
            try:
                if host.server.insecure and not host.scheme:
                    self._scheme = self._offered_scheme()
                answer = ask()
            except _SilenceError:
                host.silences += 1
                raise
            host.silences, host.scheme = 0, self._scheme
            return answer

    def _offered_scheme(self) -> str:
        try:
            download(
                f"https://{self._host}/v2/",
                min(_PROBE_SECONDS, self._seconds / 2),
                self._access,
                persists=False,
            )
        except KeyhaulError:
            return "http"
        return "https"

    def _get(self, path: str, accept: str = "*/*", method: str | None = None) -> Download:
        used = self._authorization
        if (answer := self._ask(path, accept, method)).status != 401:
            return answer
        with self._logging_in:
            if self._authorization is used:
                return self._admitted(answer, path, accept, method)
        return self._ask(path, accept, method)

    def _download(self, url: str, access: Access, accept: str = "*/*", **how: Any) -> Download:
        host = self._shared
        for usual in (*_PAUSES, None):
            self._await_back_off()
            try:
                answer = download(url, self._left(), access, accept, persists=False, **how)
            except UnavailableError as error:
                raise _SilenceError(error.message, hint="check the network") from None
            if not _is_busy(answer):
                host.refusals *= answer.status == 401
                break
            pause = _retry_after(answer)
            if pause is None and answer.status == 429:
                host.refusals += usual is None
                pause = usual or _FIRST_BACK_OFF * 2 ** min(host.refusals - 1, 6)
            if pause is not None:
                host.not_before = max(host.not_before, time.monotonic() + min(pause, _LONGEST_BACK_OFF))
            elif usual and usual < self._left():
                time.sleep(usual)
            else:
                break
        return answer

    def _await_back_off(self) -> None:
        while (wait := self._shared.not_before - time.monotonic()) > 0:
            if wait > min(_LONGEST_PAUSE, self._left()):
                raise UnavailableError(
                    f"the registry {self._host} has asked for fewer requests, and is left alone for a while",
                    hint="scan less often, or log in: most registries then allow more",
                )
            time.sleep(wait)
        if self._left() <= 0:
            raise _SilenceError(f"{self._address} did not answer in full within {self._seconds:g} s")

    def _left(self) -> float:
        return float(self._turn.deadline - time.monotonic())


def _is_busy(answer: Download) -> bool:
    return answer.is_passing_failure and answer.status != 501  # which a server says that knows no HEAD


def _retry_after(answer: Download) -> float | None:
    wanted = answer.headers.get("retry-after", "").strip()
    if wanted.isdecimal():
        return float(wanted)
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(wanted).timestamp() - time.time(), 0)
    return None


def _platform(holder: Any) -> str:
    return "/".join(str(part) for name in ("os", "architecture", "variant") if (part := dig(holder, name)))


def _nanoseconds(text: Any) -> int | None:
    """Reproducible builds all have the same early time, which says nothing of their order."""
    if isinstance(text, str) and (parts := _TIME.fullmatch(text)):
        with suppress(ValueError, OverflowError):
            seconds = int(datetime.fromisoformat((parts[1] + parts[3]).upper()).timestamp())
            if seconds > 1 and seconds != _BUILDPACKS_TIME:
                return seconds * 10**9 + int((parts[2] or "")[:9].ljust(9, "0"))
    return None
