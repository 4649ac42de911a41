"""The command that runs the image as the chart's Pod does, for each engine."""

import json
import os
import re
import secrets
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.tools import call

USER = "999:999"


@dataclass(frozen=True)
class Engine:
    program: str
    image: str
    env: dict[str, str]
    """The developer's own, since the tests' empty home has none of the engine's settings."""

    def call(self, *arguments) -> str:
        return call(*self._command(*arguments), env=self.env).decode().strip()

    def _command(self, *arguments) -> list[str]:
        return [self.program, *map(str, arguments)]

    @contextmanager
    def container(
        self, mounts: dict[str, tuple[Path, bool]], env: dict[str, str], entrypoint: str | None = None
    ) -> Iterator[list[str]]:
        """A command that lacks only the container's arguments. Each mount says whether it is read-only."""
        name = f"keyhaul-test-{secrets.token_hex(4)}"
        options = [f"--user={USER}", "--cap-drop=all", "--network=host"]
        options += [f"--env={variable}={value}" for variable, value in env.items()]
        for path, (folder, is_read_only) in mounts.items():
            # Debian's /var/run is a link to /run, which buildah's chroot would follow out of the container.
            target = re.sub("^/var/run/", "/run/", path)
            options.append(f"--volume={folder}:{target}:{'ro' if is_read_only else 'rw'}")
        if Path(self.program).name != "buildah":
            options += ["--read-only", "--security-opt=no-new-privileges", f"--name={name}"]
            options += ["--read-only-tmpfs=false"] if Path(self.program).name == "podman" else []
            options += [f"--entrypoint={entrypoint}"] if entrypoint else []
            try:
                yield self._command("run", *options, self.image)
            finally:
                self.call("rm", "--force", name)
            return
        self.call("from", "--quiet", "--pull=never", f"--name={name}", self.image)
        try:
            yield self._command(
                "run", *self._read_only_root(name), *options, name, "--", *self._start(entrypoint)
            )
        finally:
            self.call("rm", name)

    def terminate(self, process: subprocess.Popen) -> None:
        """Signals the container's first process, as the kubelet does. Only buildah does not pass that on."""
        target = process.pid
        if Path(self.program).name == "buildah":
            while Path(f"/proc/{target}/comm").read_text() != "tini\n":
                (target,) = map(int, call("pgrep", "-P", target).split())
        os.kill(target, signal.SIGTERM)

    def _read_only_root(self, name: str) -> list[str]:
        """buildah has no such option, so each top folder is mounted over itself. `/` itself is root's."""
        root = Path(self.call("mount", name))
        folders = [each for each in root.iterdir() if each.is_dir() and not each.is_symlink()]
        left_alone = ("dev", "proc", "sys", "tmp", "mnt")
        return [f"--volume={each}:/{each.name}:ro" for each in folders if each.name not in left_alone]

    def _start(self, entrypoint: str | None) -> list[str]:
        """`buildah run` ignores the image's."""
        settings = json.loads(self.call("inspect", "--type=image", self.image))["OCIv1"]["config"]
        return [entrypoint] if entrypoint else settings["Entrypoint"]
