"""Which revision of a Git repository a source asks for."""

from collections.abc import Iterable
from dataclasses import dataclass

from keyhaul.errors import SourceError
from keyhaul.source.refs import HEAD, TAGS, Refs
from keyhaul.source.url import GitUrl
from keyhaul.source.versions import best_match, is_exact, is_version


@dataclass(frozen=True)
class WantedRevision:
    name: str = HEAD
    """HEAD, a commit, or the short or full name of a ref."""
    versions: str = ""
    """A range over the tags, in place of `name`."""
    is_implied: bool = False
    """The source names no ref, and `name` is its dialect's default."""
    as_argo: bool = False
    """Argo CD's range sees tags such as v1.2 too. Where none fits, a range such as 1.x is a ref's name."""

    def newest_tag(self, tags: Iterable[str]) -> str | None:
        """In Flux, only a tag with three numbers is a version."""
        tag = best_match(filter(is_version if self.as_argo else is_exact, tags), self.versions)
        return tag and TAGS + tag

    def ref_in_range(self, url: GitUrl, refs: Refs) -> str:
        named = self.newest_tag(refs.tags) or (self.as_argo and refs.full_name(self.versions))
        if not named:
            raise SourceError(f"no tag of {url} matches {self.versions}")
        return named
