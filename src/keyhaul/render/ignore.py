""".sourceignore files, in gitignore syntax. A deeper file overrides those above it."""

from dataclasses import dataclass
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

    @classmethod
    def above(cls, files: Files, folder: str) -> "IgnoreRules":
        rules, parent = cls(), ""
        for step in folder.split("/") if folder else ():
            rules, parent = rules.entering(files, parent), join(parent, step)
        return rules

    def entering(self, files: Files, folder: str) -> "IgnoreRules":
        if IGNORE_FILE not in files.snapshot.listing(folder):
            return self
        from pathspec import GitIgnoreSpec

        path = files.resolve(join(folder, IGNORE_FILE))
        if files.kind(path) is not Kind.FILE:
            return self
        with located(path):
            try:
                spec = GitIgnoreSpec.from_lines(decode(files.read(path).data).splitlines())
            except ValueError:
                raise InputError("a line is not a valid gitignore pattern") from None
        return IgnoreRules((*self.specs, (folder, spec)))

    def reason(self, path: str, is_folder: bool) -> str | None:
        for folder, spec in reversed(self.specs):
            result = spec.check_file(path.removeprefix(folder).lstrip("/") + "/" * is_folder)
            if result.include is not None:
                return f"matched by {join(folder, IGNORE_FILE)}" if result.include else None
        return None
