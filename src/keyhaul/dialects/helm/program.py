"""Calls the real helm. Values reach it through a pipe, and charts through a memory-backed folder."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import msgspec

from keyhaul import limits
from keyhaul.dialects.helm.carrier import Carrying
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.integers import set_flags
from keyhaul.dialects.helm.release import Operation, Uninstall, flags
from keyhaul.errors import InputError, KeyhaulError, LimitError, SetupError
from keyhaul.model import Object
from keyhaul.programs.catalog import find
from keyhaul.programs.process import Environment, run
from keyhaul.programs.staging import private_folder, write_file
from keyhaul.redact import Redactor
from keyhaul.yamlio.objects import dump_values, dump_yaml

OLDEST_VERSION = (3, 17)  # the first with --take-ownership
_PLUGINS = Path(__file__).parent / "plugin"
_POST_RENDERER = "keyhaul-post-render"
_COMPLAINT = "post-render/errors"
_BAD_CHARACTER = re.compile(r"cannot load \S+: .*found character that cannot start any token")
_OUT_OF_MEMORY = re.compile(
    rb"(?m)^(?:fatal error: .*(?:out of memory|cannot allocate memory)|runtime/cgo: pthread_create failed)"
)
_GRACE_SECONDS = 60
_LONGEST_LINE = 2000


class HelmError(KeyhaulError):
    code = "helm"
    said = ""
    lacks_a_file = False
    """It was given a stand-in for a whole file, so the failure may say nothing against the chart."""

    def scrub(self, redactor: Redactor, public: Sequence[str]) -> None:
        """Lines are cut afterwards, or half a secret would stay."""
        self.words, self.details = _lines(self.said), _lines(redactor.scrub(self.said, public))


def _lines(text: str) -> tuple[str, ...]:
    lines = [
        line.strip()[:_LONGEST_LINE] for line in text.splitlines() if line.strip() and "--debug" not in line
    ]
    return tuple(lines[:20])


def major_version() -> int:
    return _major_version(find("helm"))


@cache
def _major_version(program: str) -> int:
    printed = run([program, "version", "--short"], seconds=_GRACE_SECONDS).stdout.decode(errors="replace")
    version = tuple(map(int, match.groups())) if (match := re.search(r"v?(\d+)\.(\d+)", printed)) else (0, 0)
    if not OLDEST_VERSION <= version < (5, 0):
        found = f"version {version[0]}.{version[1]}" if version[0] else "of an unknown version"
        raise SetupError(f"{program} is {found}", hint="keyhaul works with Helm 3.17 or later, and Helm 4")
    return version[0]


def operation_flags(operation: Operation, *, server_side: bool) -> list[str]:
    given = [*operation.flags, f"--timeout={operation.seconds:g}s"]
    if operation.wait:
        given += ["--wait=legacy" if operation.legacy_wait and major_version() == 4 else "--wait"]
        given += flags(wait_for_jobs=operation.wait_for_jobs)
    if major_version() == 3:
        return [*given, *flags(force=operation.force)]
    if server_side if operation.server_side is None else operation.server_side:
        return [*given, "--server-side=true", "--force-conflicts"]  # as in Flux, `force` has no part in it
    return [*given, "--server-side=false", *flags(force_replace=operation.force)]


class Helm:
    def __init__(
        self, folder: Path, redactor: Redactor, public: Sequence[str], kubeconfig: Object | None
    ) -> None:
        self._folder = folder
        self._redactor = redactor
        self._public = public
        self._address_bytes: int | None = None
        # The user's own settings could point helm at another cluster, storage driver or plugin.
        self._env: dict[str, str | None] = {name: None for name in os.environ if name.startswith("HELM_")}
        self._env |= dict.fromkeys(
            ("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"), str(folder / "home")
        )
        self._env |= {"TMPDIR": str(folder), "KUBECACHEDIR": str(folder / "home"), "KUBECONFIG": os.devnull}
        self._env |= {"HELM_PLUGINS": str(folder / "home"), "GOGC": "400"}
        if kubeconfig:
            write_file(folder / "kubeconfig", msgspec.json.encode(kubeconfig))
            self._env["KUBECONFIG"] = str(folder / "kubeconfig")

    def with_chart(
        self,
        verb: Sequence[str],
        name: str,
        inputs: Inputs,
        options: Sequence[str],
        seconds: float,
        carrying: Carrying | None = None,
    ) -> bytes:
        inputs.chart.write(self._folder / "chart")
        env = self._stage_post_renderers(inputs.post_renderers, carrying)
        renderer = _POST_RENDERER if major_version() == 4 else _PLUGINS / _POST_RENDERER / "run"
        arguments = [
            *verb,
            name,
            str(self._folder / "chart"),
            "--values=-",
            *set_flags(inputs.integers),
            *options,
            *[f"--post-renderer={renderer}"] * bool(env),
        ]
        try:
            values = dump_values(inputs.values).encode()
        except UnicodeError:
            raise InputError("a value is not UTF-8 text") from None
        return self.call(arguments, seconds, stdin=values, env=env)

    def evaluate(self, name: str, inputs: Inputs, seconds: float) -> bytes:
        """Templates a chart that only carries a repository's expressions, in bounded memory."""
        self._address_bytes = limits.GO_ADDRESS_BYTES
        # Each thread reserves addresses too.
        self._env |= {"GOMAXPROCS": "2", "MALLOC_ARENA_MAX": "1", "GOMEMLIMIT": "1GiB"}
        return self.with_chart(["template"], name, inputs, [], seconds)

    def uninstall(self, name: str, how: Uninstall) -> None:
        switches = flags(wait=how.waits, no_hooks=not how.runs_hooks, keep_history=how.keeps_history)
        options = [f"--cascade={how.cascade}", f"--timeout={how.seconds:g}s", *switches]
        self.call(["uninstall", name, *options], how.seconds)

    def call(
        self, arguments: Sequence[str], seconds: float, stdin: bytes = b"", env: Environment | None = None
    ) -> bytes:
        # helm's --timeout is for each wait: hooks before, the objects, and hooks after.
        deadline = 3 * seconds + _GRACE_SECONDS
        finished = run(
            ["helm", *arguments],
            seconds=deadline,
            stdin=stdin,
            env={**self._env, **(env or {})},
            tether=True,
            bounded=True,
            address_bytes=self._address_bytes,
        )
        if finished.status == 0:
            return finished.stdout
        if self._address_bytes and _OUT_OF_MEMORY.search(finished.stderr):
            raise LimitError("a Go template needs more memory than it may have")
        complaint = self._folder / _COMPLAINT  # Helm 4 drops it
        said = finished.stderr + (
            complaint.read_bytes().removeprefix(b"Error: ") if complaint.exists() else b""
        )
        words = said.decode(errors="replace").replace(f"{self._folder}/", "")
        words = re.sub(r"http://127\.0\.0\.1:\d+/gateway-\w+", "", words[max(words.find("Error: "), 0) :])
        error = HelmError(f"helm {arguments[0]} failed")
        error.said = words.removeprefix("Error: ").removeprefix("UPGRADE FAILED: ")
        error.scrub(self._redactor, self._public)
        if _BAD_CHARACTER.search(error.said):
            error.hint = (
                "indent that line with spaces and not a tab, or quote a value that starts with @ or %"
            )
        raise error

    def _stage_post_renderers(self, steps: Sequence[Object], carrying: Carrying | None) -> Environment:
        """Each step is a kustomization whose only resource is the step before."""
        if not (steps or carrying):
            return {}
        folder = self._folder / "post-render"
        for number, step in enumerate(steps):
            resources = {"resources": [f"../{number - 1}" if number else "manifests.yaml"]}
            write_file(folder / str(number) / "kustomization.yaml", dump_yaml([resources | step]).encode())
        if carrying:
            write_file(folder / "0/carrying.json", carrying.to_json())
        return {
            **({"HELM_PLUGINS": str(_PLUGINS)} if major_version() == 4 else {}),
            "KEYHAUL_KUSTOMIZE": find("kustomize") if steps else "",
            "KEYHAUL_PYTHON": sys.executable,
            "KEYHAUL_CARRYING": str(folder / "0/carrying.json") if carrying else "",
            "KEYHAUL_POST_RENDER_INPUT": str(folder / "0/manifests.yaml"),
            "KEYHAUL_POST_RENDER_ERRORS": str(self._folder / _COMPLAINT),
            "KEYHAUL_POST_RENDER_FOLDER": str(folder / str(len(steps) - 1)) if steps else "",
        }


@contextmanager
def helm(redactor: Redactor, public: Sequence[str], kubeconfig: Object | None = None) -> Iterator[Helm]:
    with private_folder() as folder:
        yield Helm(folder, redactor, public, kubeconfig)
