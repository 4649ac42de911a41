"""Builds a staged copy, in process or by running kustomize, and reads the result."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from keyhaul import activity
from keyhaul.activity import doing
from keyhaul.build.context import Context
from keyhaul.build.documents import manifests_in_output
from keyhaul.build.kustomize.batch import Contents, Job, build_with_others
from keyhaul.build.kustomize.in_process.shortcut import Printed, build_in_process
from keyhaul.build.kustomize.merges import with_merged_keys
from keyhaul.build.kustomize.nesting import Nesting
from keyhaul.build.kustomize.origins import with_origins
from keyhaul.build.kustomize.references import kustomization_in
from keyhaul.build.kustomize.repeated_keys import repeated_key
from keyhaul.build.kustomize.stager import Overlay, Stager, read_kustomization
from keyhaul.build.kustomize.staging import Staging
from keyhaul.build.kustomize.vetting import check_values
from keyhaul.build.parallel import in_parallel, program_slots
from keyhaul.build.place import Place
from keyhaul.build.problems import BuildError
from keyhaul.build.redaction import scrubbed
from keyhaul.errors import InputError, KeyhaulError, LimitError, UnavailableError
from keyhaul.masking.feed import Feed
from keyhaul.masking.witness import Witness
from keyhaul.masking.words import vouch
from keyhaul.model import Manifest, Skipped
from keyhaul.once import Once
from keyhaul.programs.process import run
from keyhaul.programs.staging import private_folder, write_file
from keyhaul.source.snapshot import Kind, join
from keyhaul.yamlio.blanks import stray_blank
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect

_PLUGIN_HOME = Path(__file__).parent / "plugin"
_NOWHERE = "http://127.0.0.1:9"
_LONGEST_LINE = 1000
# kustomize first tries a folder as a file, and reports that failure at every level.
_NOISE = re.compile(
    r"^Error: |accumulating (?:resources|components): (?:accumulation err=')?|accumulateDirectory: "
    r"|accumulating resources from '[^']*': (?:'[^']*' must resolve to a file|read [^']*: is a directory)': "
    r"|recursed accumulation of path '[^']*': "
    r"| --api-versions \S+| --kube-version keyhaul-\d+|[^\s']*/shim/(?=helm)"  # what keyhaul gives to helm
)

_ECHOED_CONFIG = re.compile(
    r" with config: `.*`", re.DOTALL
)  # folded, so no secret in it would be recognised


def build_kustomization(
    context: Context, folder: str, overlay: Overlay | None = None, used: set[Place] | None = None
) -> list[Manifest | Skipped]:
    """`used` receives the files that went in."""
    file = kustomization_in(context.files, folder) or folder or "."
    chain, feed, used = (Place(context.files, folder),), Feed(), set() if used is None else used
    build: _Build | None = None
    decoys: Once[None, bytes] = Once()

    def decoy_output() -> bytes:
        return decoys.get(
            None,
            lambda: _Build(context, chain, Feed(gives_decoys=True), set(), Nesting(), overlay).output(build),
        )

    def try_decoys() -> list[Manifest]:
        with suppress(KeyhaulError):  # whoever needs its output gets the error
            decoy_output()
        return []

    with doing("building", place=activity.ShownPlace(folder or ".", "a kustomization")):
        try:
            build = _Build(context, chain, feed, used, Nesting(), overlay)
            confinement = build.staging.confinement
            needs_witness = feed.secrets > confinement.confined or (feed.secrets and confinement.copies)
            runs: list[Callable[[], list[Manifest]]] = [
                partial(build.manifests, file),
                *[try_decoys] * bool(needs_witness and build.may_share_a_process),
            ]
            built = in_parallel(lambda run: run(), runs)[0]
        except KeyhaulError as error:
            if feed.secrets and not context.settings.shows_secrets:
                vouch(error, decoy_output)
            raise scrubbed(error, context.files.redactor) if feed.addresses else error from None
        if needs_witness:
            built = Witness.of(decoy_output).masking(built, context.files.redactor)
        elif feed.secrets:
            built = list(map(confinement.masking, built))
    found = with_origins(built, build.staging.resources)
    return [*found, *_unused(context, folder, {place.path for place in used if not place.remote}, file)]


def staged_files(context: Context, folder: str) -> tuple[Contents, str]:
    """As kustomize would get them, and the path of the folder among them."""
    build = _Build(context, (Place(context.files, folder),), Feed(), set(), Nesting())
    return build.staging.contents(), build.staging.path_of(Place(context.files, folder))


def is_component(context: Context, file: str) -> bool:
    return read_kustomization(context.files.read(context.files.resolve(file))).get("kind") == "Component"


class _Build:
    """A staged copy. `chain` ends with its folder, after those whose plugins it configures."""

    def __init__(
        self,
        context: Context,
        chain: tuple[Place, ...],
        feed: Feed,
        used: set[Place],
        nesting: Nesting,
        overlay: Overlay | None = None,
    ) -> None:
        folder = chain[-1]
        if folder in chain[:-1]:
            raise InputError(f"{folder} is needed to configure its own plugins")

        def build_plugin_configs(other: Place) -> bytes:
            return _Build(context.with_settings(cluster=None), (*chain, other), feed, used, nesting).output()

        self.staging = staging = Staging(context, feed, used)
        self._stager = Stager(staging, nesting, build_plugin_configs)
        self._stager.kustomization(folder, overlay)
        self._top = staging.path_of(folder)
        self._place = replace(folder, path=kustomization_in(folder.files, folder.path) or folder.path)
        contents = staging.contents()
        with self._place.blamed():
            self._contents = with_merged_keys(contents, self._top)
        self._key = "build", self._top, self._contents, *staging.options

    @property
    def may_share_a_process(self) -> bool:
        return self._stager.is_self_contained

    def manifests(self, file: str) -> list[Manifest]:
        if not self.staging.live_charts:
            context, result = self.staging.context, self._result()
            if isinstance(result, Printed):
                try:
                    return result.manifests(context, file)
                except LimitError:
                    raise
                except InputError:
                    pass  # read as text, it gives the same error with its place
            return list(manifests_in_output(context, file, bytes(result)))
        from keyhaul.build.kustomize.inflating import build_live

        with self._place.blamed():
            check_values(self.staging.yaml_texts, self.staging.context.allowance)
            return build_live(self.staging, file, self._contents, self._run_with)

    def output(self, stands_for: "_Build | None" = None) -> bytes:
        return bytes(self._result(stands_for))

    def _result(self, stands_for: "_Build | None" = None) -> bytes | Printed:
        """A memo that puts a build off needs to know which decoys belong to it."""
        key = ("decoys", stands_for._key, self._key) if stands_for else self._key
        with self._place.blamed():
            return self.staging.context.files.opener.memo.get(key, self._run)

    def _run(self) -> bytes | Printed:
        job = Job(self._contents, self._top, self._stager.needs_schema)
        context = self.staging.context
        if not self.staging.options and (printed := build_in_process(context, job)):
            return printed
        check_values(self.staging.yaml_texts, context.allowance)
        if self._stager.is_self_contained and (output := build_with_others(job, self._run_on)) is not None:
            return output
        return self._run_with(self._contents, {})

    def _run_with(self, files: Contents, env: Mapping[str, str]) -> bytes:
        with program_slots:
            return self._run_on(files, self._top, env)

    def _run_on(self, files: Contents, start: str, env: Mapping[str, str] | None = None) -> bytes:
        with private_folder() as root:
            for path, data in files:
                write_file(Path(f"{root}{path}"), data)
            return _run(self.staging, root, start, env or {}, files)


def _run(staging: Staging, root: Path, start: str, more: Mapping[str, str], files: Contents) -> bytes:
    """With no network and almost no environment, which a chart's nameTemplate could read."""
    env: dict[str, str | None] = dict.fromkeys(os.environ.keys() - {"PATH", "HOME"})
    env |= {"TMPDIR": str(root), "KUSTOMIZE_PLUGIN_HOME": str(_PLUGIN_HOME), "KUBECONFIG": os.devnull}
    env |= {"GOGC": "400", "GOMAXPROCS": "1"}  # a build is brief, and several run at once
    env |= {"GOMEMLIMIT": "200MiB"}  # past this it collects sooner, and a large build takes far less
    env |= {"HTTP_PROXY": _NOWHERE, "HTTPS_PROXY": _NOWHERE, "GIT_ALLOW_PROTOCOL": "none", **more}
    command = ["kustomize", "build", *staging.options, f"{root}{start}"]
    try:
        finished = run(
            command, seconds=staging.context.settings.build_seconds, env=env, cwd=root, bounded=True
        )
    except UnavailableError as error:
        raise UnavailableError(error.message, hint="split the build, or raise --build-timeout") from None
    if finished.status == 0:
        return finished.stdout
    words = _ECHOED_CONFIG.sub("", finished.stderr.decode(errors="replace"))
    words, named = staging.with_whole_paths(root, start, words)
    words = staging.in_users_terms(root, words)
    failure = BuildError(
        "kustomize build failed",
        details=_lines(staging.context.files.redactor.scrub(words)),
        hint=_repeat_in(staging, root, words, files)
        or (_blank_in(staging, root, named[-1]) if named else None),
    )
    failure.words = _lines(words)
    raise failure


def _repeat_in(staging: Staging, root: Path, words: str, files: Contents) -> str | None:
    if not (found := repeated_key(words, files)):
        return None
    name = staging.context.files.redactor.scrub(staging.in_users_terms(root, f"{root}{found[0]}"))
    return f"{name}: line {found[1]} gives that key a second time; keep one of them"


def _blank_in(staging: Staging, root: Path, path: str) -> str | None:
    """kustomize's words do not tell of a tab or a no-break space."""
    file = Path(f"{root}{path}")
    text = file.read_text(errors="replace") if file.is_file() else ""
    try:
        parse_yaml(text, kubectl_dialect)
    except InputError as error:
        hint = error.hint
    else:
        hint = stray_blank(text)
    name = staging.context.files.redactor.scrub(staging.in_users_terms(root, str(file)))
    return hint and f"{name}: {hint}"


def _lines(words: str) -> tuple[str, ...]:
    lines = (_NOISE.sub("", line).strip() for line in words.splitlines())
    return tuple(line[:_LONGEST_LINE] for line in lines if line and not line.startswith("# Warning"))[:20]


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
