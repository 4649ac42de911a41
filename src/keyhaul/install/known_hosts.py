"""The host keys that the agent trusts. They come from the user's files: no server is taken at its word."""

from contextlib import suppress
from pathlib import Path

from keyhaul.errors import SetupError
from keyhaul.install.files import read_given
from keyhaul.programs.process import run
from keyhaul.source.url import GitUrl

_SECONDS = 30


def from_file(path: Path, url: GitUrl) -> str:
    """All of it, since the repository may name other hosts."""
    data = read_given(path).removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    if url.scheme == "ssh" and not _trusts(_lines_for(url, data)):
        raise SetupError(
            f"there is no host key of {_host(url)} in this file", file=str(path), hint=_hint(url)
        )
    return data.decode(errors="replace")


def trusted_here(url: GitUrl) -> str:
    """Only the lines for this host: the user's other hosts are no business of the cluster's."""
    lines: list[str] = []
    for path in (Path.home() / ".ssh/known_hosts", Path("/etc/ssh/ssh_known_hosts")):
        with suppress(OSError):
            lines += _lines_for(url, path.read_bytes())
    if not _trusts(lines):
        raise SetupError(f"no host key of {_host(url)} is known here", hint=_hint(url))
    return "".join(f"{line}\n" for line in dict.fromkeys(lines))


def _lines_for(url: GitUrl, known_hosts: bytes) -> list[str]:
    """ssh-keygen knows the hashed names and the patterns."""
    command = ["ssh-keygen", "-F", _host(url), "-f", "/dev/stdin"]
    found = run(command, seconds=_SECONDS, stdin=known_hosts).stdout.decode(errors="replace")
    return [line for line in found.splitlines() if not line.startswith("#")]


def _trusts(lines: list[str]) -> bool:
    return any(not line.startswith("@revoked") for line in lines)


def _host(url: GitUrl) -> str:
    host = url.host.strip("[]")
    return f"[{host}]:{url.port}" if url.port else host


def _hint(url: GitUrl) -> str:
    scan = f"ssh-keyscan {f'-p {url.port} ' if url.port else ''}{url.host.strip('[]')}"
    return (
        f"save the output of `{scan}`, compare it with the host's published keys, "
        "and pass the file with --known-hosts"
    )
