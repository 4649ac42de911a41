"""Runs kustomize on a staged copy, and reads what it prints."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from keyhaul.activity import doing
from keyhaul.errors import InputError, UnavailableError
from keyhaul.model import Manifest, Skipped
from keyhaul.programs.process import run
from keyhaul.programs.staging import private_folder, write_file
from keyhaul.render.context import Context
from keyhaul.render.documents import manifests_in_output
from keyhaul.render.kustomize.batch import Contents, Job, build_with_others
from keyhaul.render.kustomize.nesting import Nesting
from keyhaul.render.kustomize.origins import with_origins
from keyhaul.render.kustomize.references import kustomization_in
from keyhaul.render.kustomize.stager import Overlay, Stager, read_kustomization
from keyhaul.render.kustomize.staging import Staging
from keyhaul.render.parallel import program_slots
from keyhaul.render.place import Place
from keyhaul.render.problems import BuildError
from keyhaul.render.tracing import Trace
from keyhaul.source.snapshot import Kind, join

_PLUGIN_HOME = Path(__file__).parent / "plugin"
_NOWHERE = "http://127.0.0.1:9"
_LONGEST_LINE = 1000
# kustomize first tries a folder as a file, and reports that failure at every level.
_NOISE = re.compile(
    r"^Error: |accumulating (?:resources|components): (?:accumulation err=')?|accumulateDirectory: "
    r"|accumulating resources from '[^']*': (?:'[^']*' must resolve to a file|read [^']*: is a directory)': "
    r"|recursed accumulation of path '[^']*': "
)

_ECHOED_CONFIG = re.compile(
    r" with config: `.*`", re.DOTALL
)  # folded, so no secret in it would be recognised


def build_kustomization(
    context: Context,
    folder: str,
    overlay: Overlay | None = None,
    trace: Trace | None = None,
    used: set[Place] | None = None,
) -> list[Manifest | Skipped]:
    """`trace` knows the secrets in the overlay. `used` receives the files that went in."""
    file = kustomization_in(context.files, folder) or folder or "."
    trace, used = trace or Trace(), set() if used is None else used
    with doing(f"building {file}"):
        output, resources = _build(context, (Place(context.files, folder),), trace, used, Nesting(), overlay)
    found = with_origins(manifests_in_output(context, file, output, trace.is_secret), resources)
    return [*found, *_unused(context, folder, {place.path for place in used if not place.remote}, file)]


def is_component(context: Context, file: str) -> bool:
    return read_kustomization(context.files.read(context.files.resolve(file))).get("kind") == "Component"


def _build(
    context: Context,
    chain: tuple[Place, ...],
    trace: Trace,
    used: set[Place],
    nesting: Nesting,
    overlay: Overlay | None = None,
) -> tuple[bytes, set[Place]]:
    """Its output, and the files that it lists as resources."""
    folder = chain[-1]
    if folder in chain[:-1]:
        raise InputError(f"{folder} is needed to configure its own plugins")
    staging = Staging(context, trace, used)
    stager = Stager(staging, nesting, lambda other: _build(context, (*chain, other), trace, used, nesting)[0])
    stager.kustomization(folder, overlay)
    contents, top = staging.contents(), staging.path_of(folder)

    def run_on(files: Contents, start: str) -> bytes:
        with private_folder() as root:
            for path, data in files:
                write_file(Path(f"{root}{path}"), data)
            return _run(staging, root, ["kustomize", "build", *staging.options, f"{root}{start}"])

    def build() -> bytes:
        job = Job(contents, top, stager.needs_schema)
        if stager.is_self_contained and (output := build_with_others(job, run_on)) is not None:
            return output
        with program_slots:
            return run_on(contents, top)

    with Place(
        folder.files, kustomization_in(folder.files, folder.path) or folder.path, folder.remote
    ).blamed():
        return context.files.opener.memo.get(
            ("build", top, contents, *staging.options), build
        ), staging.resources


def _run(staging: Staging, root: Path, command: Sequence[str]) -> bytes:
    """With no network and almost no environment, which a chart's nameTemplate could read."""
    env: dict[str, str | None] = dict.fromkeys(os.environ.keys() - {"PATH", "HOME"})
    env |= {"TMPDIR": str(root), "KUSTOMIZE_PLUGIN_HOME": str(_PLUGIN_HOME), "KUBECONFIG": os.devnull}
    env |= {"GOGC": "400", "GOMAXPROCS": "1"}  # a build is brief, and several run at once
    env |= {"HTTP_PROXY": _NOWHERE, "HTTPS_PROXY": _NOWHERE, "GIT_ALLOW_PROTOCOL": "none"}
    try:
        finished = run(
            command, seconds=staging.context.settings.build_seconds, env=env, cwd=root, bounded=True
        )
    except UnavailableError as error:
        raise UnavailableError(error.message, hint="split the build, or raise --build-timeout") from None
    if finished.status == 0:
        return finished.stdout
    words = staging.in_users_terms(root, _ECHOED_CONFIG.sub("", finished.stderr.decode(errors="replace")))
    lines = [
        _NOISE.sub("", line).strip() for line in staging.context.files.redactor.scrub(words).splitlines()
    ]
    details = [line[:_LONGEST_LINE] for line in lines if line and not line.startswith("# Warning")]
    raise BuildError("kustomize build failed", details=details[:20])


def _unused(context: Context, folder: str, used: set[str], file: str) -> Iterator[Skipped]:
    for name, kind in sorted(context.files.listing(folder).items(), key=lambda entry: entry[0]):
        path = join(folder, name)
        if kind is Kind.FOLDER and any(each.startswith(f"{path}/") for each in used):
            yield from _unused(context, path, used, file)
        elif path not in used and not (kind is Kind.SYMLINK and _names_used(context, path, used)):
            yield Skipped(path, f"{file} does not use it")


def _names_used(context: Context, link: str, used: set[str]) -> bool:
    try:
        target = context.files.resolve(link)
    except InputError:
        return False
    return any(each == target or each.startswith(f"{target}/") for each in used)
