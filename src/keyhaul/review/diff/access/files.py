"""Compares the recipients of the encrypted files that differ between two commits."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import filterfalse

from keyhaul.errors import KeyhaulError
from keyhaul.review.diff.access.holdings import GIT_CRYPT, Commit, Holding, KeyHoldings
from keyhaul.review.diff.access.readers import Key, Readers, differences
from keyhaul.review.diff.result import AccessChange
from keyhaul.review.paths import folders_above, is_within


class FileComparison:
    def __init__(self, base: Commit, head: Commit) -> None:
        self._base, self._head = base, head
        self.unread: list[KeyhaulError] = []
        """Why the recipients of a file are not known."""
        self._in_base = cache(self._read_in_base)
        self._usual = cache(self._keys_near)

    def changes(self, paths: Iterable[str]) -> Iterator[AccessChange]:
        for path in paths:
            is_known = path in self._base.paths
            if not self._head.may_hold(path) or (is_known and self._is_same(path)):
                continue
            try:
                now = self._head.holdings(path)
            except KeyhaulError as error:
                self.unread.append(error.at(path))
                continue
            was = self._in_base(path, True) if is_known else KeyHoldings([])
            earlier = {(each.scheme, each.part): each for each in was.found}
            for each in now.found:
                if old := earlier.get((each.scheme, each.part)):
                    yield from differences(old.readers, each.readers, path, each.part)
                elif each.scheme != GIT_CRYPT and (was.is_whole or not each.is_inner):
                    yield from self._of_newcomer(each, was.found)

    def _is_same(self, path: str) -> bool:
        return self._base.content(path) == self._head.files.sealed(path)

    def _read_in_base(self, path: str, opens: bool) -> KeyHoldings:
        with suppress(KeyhaulError):
            return self._base.holdings(path, opens=opens)
        return KeyHoldings([])

    def _of_newcomer(self, new: Holding, in_its_file: list[Holding]) -> Iterator[AccessChange]:
        """One that has moved is compared with what it was. In any other, only unusual keys are news."""
        for number, mark in enumerate(new.likeness):
            alike = [each for each in in_its_file if each.likeness[number] == mark]
            alike += self._gone[number, mark]
            if mark and (alike := [each for each in alike if each.scheme == new.scheme]):
                nearest = min(alike, key=lambda each: _distance(each, new))
                yield from differences(nearest.readers, new.readers, new.file, new.part)
                return
        if new.sops and (ruled := self._ruled(new.file)):
            changes = differences(ruled, new.readers, new.file, new.part)
        else:
            changes = differences(Readers(), new.readers, new.file, new.part)
            usual = self._usual(posixpath.dirname(new.file), new.scheme)
            strangers = {key.name for key in new.readers.keys - usual}
            changes = (each for each in changes if each.recipient in strangers)
        yield from (each for each in changes if each.change != "removed")

    @cached_property
    def _gone(self) -> dict[tuple[int, object], list[Holding]]:
        gone = defaultdict(list)
        for path in sorted(filterfalse(self._head.has, self._base.paths)):
            for holding in self._in_base(path, False).found:
                for mark in enumerate(holding.likeness):
                    gone[mark].append(holding)
        return gone

    def _ruled(self, path: str) -> Readers | None:
        """As the base would have had it encrypted."""
        with suppress(KeyhaulError):
            config = self._base.configs.nearest(posixpath.dirname(path))
            if config and (rule := config.rule_for(path)) and rule.groups:
                return Readers.of_rule(rule)
        return None

    def _keys_near(self, folder: str, scheme: str) -> set[Key]:
        """Those of the base's files in the nearest folder that has any."""
        for above in (folder, *folders_above(folder)):
            paths = (path for path in self._base.paths if is_within(path, above))
            found = (each for path in paths for each in self._in_base(path, False).found)
            if keys := {key for each in found if each.scheme == scheme for key in each.readers.keys}:
                return keys
        return set()


def _distance(old: Holding, new: Holding) -> tuple[int, int]:
    """Each environment has a file like this one, so the folders tell which of them it was."""
    old_steps, new_steps = (set(each.file.split("/")) for each in (old, new))
    return len(old_steps ^ new_steps), len(old.readers.keys ^ new.readers.keys)
