"""A folder of files that can also be a Git repository."""

from pathlib import Path

from tests.support.tools import call


class Repository:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.url = path.as_uri()
        path.mkdir(parents=True, exist_ok=True)

    def write(self, files: dict[str, str | bytes]) -> "Repository":
        for name, content in files.items():
            file = self.path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def remove(self, *names: str) -> None:
        for name in names:
            (self.path / name).unlink()

    def git(self, *arguments) -> str:
        return call("git", *arguments, cwd=self.path).decode().strip()

    def commit(self) -> str:
        if not (self.path / ".git").exists():
            self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message=Change")
        return self.git("rev-parse", "HEAD")
