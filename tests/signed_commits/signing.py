"""People who sign commits and tags with the real git, and the Flux objects that name their keys."""

from dataclasses import dataclass

from tests.support.manifests import manifest


@dataclass(frozen=True)
class Signer:
    config: tuple[str, ...]
    entry: str
    """Its name in a Flux Secret."""
    public: str
    key_id: str = ""

    @property
    def entries(self):
        return {self.entry: self.public}

    def _git(self, repo, *arguments):
        repo.git(*(word for each in self.config for word in ("-c", each)), *arguments)

    def commit(self, repo, message="Change"):
        if not (repo.path / ".git").exists():
            repo.git("init", "--quiet", "--initial-branch=main")
        repo.git("add", "--all")
        self._git(repo, "commit", "--quiet", "--allow-empty", "-S", f"--message={message}")
        return repo.git("rev-parse", "HEAD")

    def tag(self, repo, name):
        self._git(repo, "tag", "--force", "--sign", "--message=Release", name)


def git_repository(name, namespace, url, ref=None, **spec):
    spec = {"url": url, "ref": ref or {"branch": "main"}, **spec}
    return manifest("source.toolkit.fluxcd.io/v1", "GitRepository", name, {"namespace": namespace}, spec=spec)


def verify(mode="HEAD", secret="signers"):
    return {"mode": mode, "secretRef": {"name": secret}}


def named(name):
    return {"kind": "GitRepository", "name": name}


def words(result):
    return " ".join(each["message"] for each in result.json["errors"])
