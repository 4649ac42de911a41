"""Git URLs in their several spellings."""

import posixpath
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from keyhaul.errors import SourceError

_SCP_STYLE = re.compile(r"(?:([^@/]+)@)?([^@:/]+|\[[^/]+\]):(?!//)(.*)")
_WITHOUT_COLON = re.compile(r"[^@:/\s]+@[^@:/\s]+/[^@:]+")
"""Argo CD takes git@host/path for ssh://git@host/path."""
_REMOTE_HELPER = re.compile(r"[\w+.-]+::")
_SCHEMES = {"file": None, "git": 9418, "http": 80, "https": 443, "ssh": 22}
_OTHER_NAMES = {
    **dict.fromkeys(("ssh.github.com", "www.github.com"), "github.com"),
    **dict.fromkeys(("altssh.gitlab.com", "www.gitlab.com"), "gitlab.com"),
    **dict.fromkeys(("altssh.bitbucket.org", "www.bitbucket.org"), "bitbucket.org"),
    "ssh.dev.azure.com": "dev.azure.com",
}
_CASE_BLIND_HOSTS = {*_OTHER_NAMES.values(), "codeberg.org"}


def looks_like_url(text: str) -> bool:
    return "://" in text or bool(_SCP_STYLE.fullmatch(text) or _WITHOUT_COLON.fullmatch(text))


class GitUrl:
    """Credentials are split off at once, so that `str()` is safe to print and to pass to git."""

    def __init__(self, text: str, base: Path | None = None) -> None:
        self.username = self.password = self.host = ""
        self.port: int | None = None
        if "\0" in text:
            raise SourceError("a Git URL cannot hold a NUL character")
        if _REMOTE_HELPER.match(text):
            raise SourceError("a Git URL cannot name a remote helper with ::", hint="use https, ssh or file")
        if "://" in text:
            self._parse_standard(text)
        elif _WITHOUT_COLON.fullmatch(text) and not (base and (base / text).is_dir()):
            self._parse_standard(f"ssh://{text}")
        elif scp := _SCP_STYLE.fullmatch(text):
            self.scheme, self.host, self.path = "ssh", scp[2].lower(), scp[3]
            self._prefix = text.removesuffix(self.path)
            _check_ssh_user(scp[1] or "")
        else:
            self.scheme, self._prefix = "file", ""
            self.path = str(((base or Path()) / text).resolve())
        if (self._prefix and text.startswith("-")) or self.host.startswith("-"):
            raise SourceError("a Git URL cannot start with a dash")

    def _parse_standard(self, text: str) -> None:
        try:
            parts = urlsplit(text)
            self.scheme, self.host, self.path = parts.scheme, parts.hostname or "", parts.path
            self.port = None if parts.port == _SCHEMES.get(self.scheme) else parts.port
            # A /, ? or # in a password ends the host early, and the rest of it would be printed.
            if ":" in parts.netloc and "@" in parts.path + parts.query + parts.fragment:
                raise ValueError
        except ValueError:
            raise SourceError(
                "the Git URL is not valid", hint="percent-encode any special character in a password"
            ) from None
        if self.scheme not in _SCHEMES:
            raise SourceError(
                f"Git URLs that start with {self.scheme}:// are not supported", hint="use https, ssh or file"
            )
        user = f"{parts.username}@" if parts.username and self.scheme == "ssh" else ""
        _check_ssh_user(unquote(user))
        if self.scheme in ("http", "https"):
            self.username, self.password = unquote(parts.username or ""), unquote(parts.password or "")
        self._prefix = f"{self.scheme}://{user}{parts.netloc.rpartition('@')[2]}"

    def __str__(self) -> str:
        return self._prefix + self.path

    @property
    def server(self) -> str:
        host = f"[{self.host}]" if ":" in self.host and "[" not in self.host else self.host
        return f"{self.scheme}://{host}{f':{self.port}' if self.port else ''}"

    @property
    def identity(self) -> str:
        """Equal for the SSH and HTTPS addresses of one repository."""
        if self.scheme == "file":
            return str(Path(unquote(self.path)).resolve()).removesuffix("/.git")
        return f"{self.host}/{self.path.strip('/').removesuffix('.git')}"

    @property
    def comparable(self) -> str:
        """Like `identity`, which is stored and so cannot change, but knows the big hosts' other spellings."""
        host = _OTHER_NAMES.get(self.host, self.host)
        if host not in _CASE_BLIND_HOSTS:
            return self.identity
        path = unquote(self.path).lower().strip("/").removesuffix(".git")
        if host == "dev.azure.com":
            path = path.removeprefix("v3/").replace("/_git/", "/")
        return f"{host}/{path}"

    def reference(self, text: str) -> "GitUrl":
        """A URL named inside this repository. It gets our credentials only on the same server."""
        if text.startswith(("./", "../")):
            path = posixpath.normpath(posixpath.join(self.path, text))
            url = GitUrl(self._prefix + path)
        else:
            url = GitUrl(text)
        if url.scheme == "file" and self.scheme != "file":
            raise SourceError(f"a remote repository may not refer to the local path {url}")
        if url.server == self.server and not url.username:
            url.username, url.password = self.username, self.password
        return url


def _check_ssh_user(user: str) -> None:
    """git would end the host at such a character, and so reach another server than the one we judged."""
    if re.search(r"[/:\[\]]", user):
        raise SourceError("the user name in an SSH URL cannot hold a slash, a colon or a bracket")
