""".sourceignore files, in gitignore syntax. A deeper file overrides those above it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from keyhaul.errors import InputError, located
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind, join
from keyhaul.yamlio.tree import decode

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

IGNORE_FILE = ".sourceignore"


@dataclass(frozen=True)
class IgnoreRules:
    specs: tuple[tuple[str, "GitIgnoreSpec"], ...] = ()
    last: "GitIgnoreSpec | None" = None

    @classmethod
    def above(cls, files: Files, folder: str) -> "IgnoreRules":
        rules, parent = cls(), ""
        for step in folder.split("/") if folder else ():
            rules, parent = rules.entering(files, parent), join(parent, step)
        return rules

    def entering(self, files: Files, folder: str) -> "IgnoreRules":
        if files.snapshot.kind(join(folder, IGNORE_FILE)) is None:
            return self
        path = files.resolve(join(folder, IGNORE_FILE))
        if files.kind(path) is not Kind.FILE:
            return self
        with located(path):
            return replace(self, specs=(*self.specs, (folder, _parse(decode(files.read(path).data)))))

    def overridden_by(self, patterns: str | None) -> "IgnoreRules":
        """By a Flux source's spec.ignore."""
        return replace(self, last=_parse(patterns)) if patterns else self

    @property
    def has_exceptions(self) -> bool:
        specs = [*(spec for _, spec in self.specs), *([self.last] if self.last else [])]
        return any(pattern.include is False for spec in specs for pattern in spec.patterns)

    def reason(self, path: str, is_folder: bool) -> str | None:
        if self.last and (is_ignored := self.last.check_file(path + "/" * is_folder).include) is not None:
            return "matched by spec.ignore of its source" if is_ignored else None
        for folder, spec in reversed(self.specs):
            result = spec.check_file(path.removeprefix(folder).lstrip("/") + "/" * is_folder)
            if result.include is not None:
                return f"matched by {join(folder, IGNORE_FILE)}" if result.include else None
        return None


def _parse(patterns: str) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(patterns.splitlines())
    except ValueError:
        raise InputError("a line is not a valid gitignore pattern") from None
