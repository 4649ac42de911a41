"""Which of the things that a server lists become inputs."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from keyhaul.source.versions import is_version, newest_first

USUAL_LIMIT = 100


def input_id(text: str) -> str:
    """The Flux Operator's. The names of deployed objects hold it."""
    return str(zlib.adler32(text.encode()))


@dataclass(frozen=True, repr=False)
class Filters:
    include: str = ""
    exclude: str = ""
    """Both are valid regular expressions of Go."""
    labels: tuple[str, ...] = ()
    versions: str = ""
    limit: int = USUAL_LIMIT

    def admits(self, name: str) -> bool:
        import re2

        return bool(re2.search(self.include, name)) and not (self.exclude and re2.search(self.exclude, name))

    def tags(self, names: Iterable[str]) -> list[str]:
        """The highest first: by version if there is a range, and otherwise as text."""
        admitted = list(filter(self.admits, names))
        if not self.versions:
            return sorted(admitted, reverse=True)[: self.limit]
        versions = (each for each in admitted if each.count(".") >= 2 and is_version(each))
        return newest_first(versions, self.versions)[: self.limit]
