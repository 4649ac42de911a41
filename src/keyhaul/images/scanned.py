"""What is known of one image in a registry, and the choices that follow from it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from keyhaul.errors import KeyhaulError, SourceError
from keyhaul.images.choosing import Built, Ranking, by_build_time, is_allowed, is_wanted, passed_over, rank
from keyhaul.images.model import Choice, Image, Policy, Rule
from keyhaul.images.registry_client import AT_ONCE, Host, ImageClient
from keyhaul.programs.threads import for_each

_LOGIN_SECONDS = 600.0
"""Not every registry answers 401 to a login that has run out."""
_FEW_TAGS = 20
_RECHECK_SECONDS = 3600.0
"""Among more than a few tags, one that is pushed again is noticed this late."""


class _Seen(NamedTuple):
    digest: str
    at: float


@dataclass(repr=False)
class Listing:
    """One whole list of tags, and what has been asked since."""

    tags: frozenset[str]
    rankings: dict[tuple[Rule, tuple[str, ...]], Ranking]
    digests: dict[str, str | None] = field(default_factory=dict)


class Scanned:
    def __init__(self, host: Host, path: str) -> None:
        self.host, self._path = host, path
        self.seconds = 0.0
        """For each question."""
        self._kept: tuple[ImageClient, float] | None = None
        self._listing: Listing | None = None
        self._seen: dict[str, _Seen] = {}
        self._builds: dict[tuple[str, tuple[str, ...]], tuple[Built, ...]] = {}
        self._chosen: dict[Rule, Image] = {}

    def list_tags(self) -> Listing:
        try:
            tags = frozenset(self._client().all_tags())
        except KeyhaulError:
            self._kept = None
            raise
        last = self._listing
        self._listing = Listing(tags, last.rankings if last and last.tags == tags else {})
        if last and last.tags - tags:
            self._seen = {tag: seen for tag, seen in self._seen.copy().items() if tag in tags}
            digests = {seen.digest for seen in self._seen.copy().values()}
            self._builds = {key: each for key, each in self._builds.copy().items() if key[0] in digests}
        return self._listing

    def choose(self, listing: Listing, policy: Policy, current: Image | None) -> Choice:
        rule, exclusions = policy.rule, policy.repository.exclusions
        if (ranking := listing.rankings.get((rule, exclusions))) is None:
            ranking = listing.rankings[rule, exclusions] = rank(rule, listing.tags, exclusions)
        # The last choice speaks for a place that holds no tag, such as one for a digest alone.
        last = self._chosen.get(rule)
        known = [each.tag for each in (current, last) if each] + [rule.constraint] * (rule.order == "digest")
        held = [tag for tag in dict.fromkeys(known) if is_allowed(rule, tag, exclusions)]
        if rule.order == "newest-build":
            ranking = self._by_time(listing, rule, ranking, held, current)
            best = ranking.tags[:1]
        else:
            rivals = rank(rule, (*ranking.tags[:1], *held)).tags
            best = next(((tag,) for tag in rivals if tag in listing.tags or self._exists(listing, tag)), ())
        reasons = ranking.passed_over + passed_over(
            "ranked lower", [t for t in ranking.tags if t not in best and t in listing.tags]
        )
        if not best:
            return Choice(None, reasons)
        tag, digest = best[0], ""
        if rule.order == "digest" or rule.digests == "always":
            digest = self._required_digest(listing, tag)
        elif rule.digests == "if-not-present":
            kept = (each.digest for each in (current, last) if each and each.tag == tag and each.digest)
            digest = next(kept, "") or self._required_digest(listing, tag)
        is_checked = rule.order == "digest" and rule.platforms
        if is_checked and not _has_platform(self._builds_of(digest, rule.platforms), rule):
            return Choice(None, reasons + passed_over(f"not built for {' or '.join(rule.platforms)}", best))
        image = Image(policy.repository.name, tag, digest)
        if tag in listing.tags:
            self._chosen[rule] = image
        return Choice(image, reasons)

    def _by_time(
        self, listing: Listing, rule: Rule, allowed: Ranking, held: Sequence[str], current: Image | None
    ) -> Ranking:
        """If any tag cannot be read, nothing is chosen: that one may be the newest."""
        builds: dict[str, tuple[Built, ...]] = {}
        oldest = time.monotonic() - _RECHECK_SECONDS

        def read(tag: str) -> None:
            seen = self._seen.get(tag)
            is_fresh = seen and seen.at > oldest and len(allowed.tags) > _FEW_TAGS and tag not in held
            if digest := seen.digest if seen and is_fresh else self._digest(listing, tag):
                builds[tag] = self._builds_of(digest, rule.platforms)

        # Half of the registry's share, so that its other images get their turn.
        for_each(allowed.tags, read, AT_ONCE // 2)
        for tag in held:
            if tag not in listing.tags and self._exists(listing, tag):
                read(tag)
        ranking = by_build_time(rule, builds)
        if current and current.tag in held and current.tag not in ranking.tags:
            if rule.needs_current and current.tag not in builds:
                raise SourceError(
                    "the registry lacks the image in use, so no other can be told to be newer",
                    hint="push it, or set a tag that the registry has once by hand",
                )
            is_lost = current.tag in listing.tags and current.tag not in builds
            found = builds.get(current.tag)
            if is_lost or (found is not None and (not rule.platforms or _has_platform(found, rule))):
                raise SourceError(
                    "the image in use has no build time, so no other can be told to be newer",
                    hint="order by version, name or number, or set a tag that has a build time once by hand",
                )
        gone = passed_over("listed, but not in the registry", [t for t in allowed.tags if t not in builds])
        return Ranking(ranking.tags, allowed.passed_over + ranking.passed_over + gone)

    def _exists(self, listing: Listing, tag: str) -> bool:
        """A list may be cut short, or come from a replica that lags. The tag may be a secret."""
        try:
            return self._digest(listing, tag) is not None
        except KeyhaulError as error:
            raise type(error)(
                "the registry's list lacks a tag that is in use, and it does not say whether that is gone",
                hint=error.hint,
            ) from None

    def _required_digest(self, listing: Listing, tag: str) -> str:
        if (digest := self._digest(listing, tag)) is None:
            raise SourceError(f"the registry lists the tag {tag}, and has no image for it")
        return digest

    def _digest(self, listing: Listing, tag: str) -> str | None:
        if tag not in listing.digests:
            if digest := self._client().find(tag):
                self._seen[tag] = _Seen(digest, time.monotonic())
            listing.digests[tag] = digest
        return listing.digests[tag]

    def _builds_of(self, digest: str, platforms: tuple[str, ...]) -> tuple[Built, ...]:
        if (builds := self._builds.get((digest, platforms))) is None:
            builds = self._builds[digest, platforms] = self._client().builds(digest, platforms)
        return builds

    def _client(self) -> ImageClient:
        kept, now = self._kept, time.monotonic()
        if not kept or now - kept[1] > _LOGIN_SECONDS:
            kept = self._kept = ImageClient(self.host, self._path, self.seconds), now
        return kept[0]


def _has_platform(builds: Sequence[Built], rule: Rule) -> bool:
    return any(is_wanted(each.platform, rule.platforms) for each in builds)
