"""Which revision of a Git repository a source asks for."""

from collections.abc import Iterable
from dataclasses import dataclass

from keyhaul.errors import SourceError
from keyhaul.source.refs import HEAD, TAGS
from keyhaul.source.url import GitUrl
from keyhaul.source.versions import best_match, is_exact


@dataclass(frozen=True)
class WantedRevision:
    name: str = HEAD
    """HEAD, a commit, or the short or full name of a ref."""
    versions: str = ""
    """A range over the tags, in place of `name`."""
    is_implied: bool = False
    """The source names no ref, and `name` is its dialect's default."""

    def newest_tag(self, url: GitUrl, tags: Iterable[str]) -> str:
        """As in Flux, only a tag with three numbers is a version."""
        if (tag := best_match(filter(is_exact, tags), self.versions)) is None:
            raise SourceError(f"no tag of {url} matches {self.versions}")
        return TAGS + tag
