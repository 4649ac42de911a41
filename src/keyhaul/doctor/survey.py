"""Finds the files that the chosen paths lead to, without rendering: that would need the keys."""

import posixpath
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

from keyhaul.build.ignore import IgnoreRules
from keyhaul.build.kustomize.references import KUSTOMIZATION_NAMES
from keyhaul.dialects.kinds import APPLICATION, KUSTOMIZATION
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import dig
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind, join
from keyhaul.yamlio.objects import leaves, load_yaml

_HELM_RELEASE = re.compile(rb"""^kind: *["']?HelmRelease\b""", re.MULTILINE)
_UNIT = re.compile(rb"""^kind: *["']?(?:Kustomization|Application)\b""", re.MULTILINE)
_VERIFY = re.compile(rb"""\bverify["']?:""")
_SIGNED_WITH_COSIGN = {
    "OCIRepository": ("spec", "verify"),
    "HelmChart": ("spec", "verify"),
    "HelmRelease": ("spec", "chart", "spec", "verify"),
}
_CHART_FIELDS = ("helmCharts", "helmChartInflationGenerator")


class Survey:
    """Every file below the paths, and whatever a kustomization, a generator or a unit there refers to."""

    def __init__(self, files: Files, paths: Sequence[str]) -> None:
        self.paths: list[str] = []
        self.programs: dict[str, str] = {}
        """Each with a file that needs it."""
        self.errors: list[KeyhaulError] = []
        self._files = files
        self._seen: set[str] = set()
        self._waiting: deque[str] = deque()
        for path in paths or ["."]:
            if files.kind(resolved := files.resolve(path)) is None:
                raise InputError("the source has no such folder", file=path, hint="check --path and --ref")
            self._waiting.append(resolved)
        while self._waiting:
            try:
                self._visit(self._waiting.popleft())
            except KeyhaulError as error:
                self.errors.append(error)
        self.paths.sort()

    def _visit(self, path: str) -> None:
        if path in self._seen:
            return
        self._seen.add(path)
        match self._files.kind(path):
            case Kind.FOLDER:
                self._waiting += self._children(path)
            case Kind.SYMLINK:
                self._follow(path)
            case Kind.FILE:
                self.paths.append(path)
                with suppress(KeyhaulError):  # a render reports what is wrong with the file
                    self._read_references(path)

    def _children(self, folder: str) -> Iterator[str]:
        rules = IgnoreRules.above(self._files, folder).entering(self._files, folder)
        for name, kind in self._files.listing(folder).items():
            is_folder = kind is Kind.FOLDER
            if not (is_folder and name.startswith(".")) and not rules.reason(join(folder, name), is_folder):
                yield join(folder, name)

    def _read_references(self, path: str) -> None:
        folder, name = posixpath.split(path)
        if name in KUSTOMIZATION_NAMES:
            self.programs.setdefault("kustomize", path)
            data = self._files.peek(path).data
        elif name.endswith((".yaml", ".yml")):
            data = self._files.snapshot.content(path)
            if _HELM_RELEASE.search(data):
                self.programs.setdefault("helm", path)
            if b"ksops" not in data and not _UNIT.search(data) and not _VERIFY.search(data):
                return
        else:
            return
        for document in load_yaml(data):
            for named in _named_by_unit(document):
                self._follow(named)
            verify = _SIGNED_WITH_COSIGN.get(str(dig(document, "kind")))
            if verify and dig(document, *verify) is not None:
                self.programs.setdefault("cosign", path)
            if name in KUSTOMIZATION_NAMES or dig(document, "kind") == "ksops":
                if any(dig(document, field) for field in _CHART_FIELDS):
                    self.programs.setdefault("helm", path)
                for _, value in leaves(document):
                    # Whatever lies below the folder is visited anyway, unless it is hidden or ignored.
                    if isinstance(value, str) and "." in value and "\n" not in value:
                        self._follow(join(folder, value.rpartition("=")[2]))

    def _follow(self, path: str) -> None:
        with suppress(InputError):
            self._waiting.append(self._files.resolve(path))


def _named_by_unit(body: object) -> Iterator[str]:
    """Only a render can tell which repository is meant, so any folder but the root counts if it is here."""

    def listed(value: object) -> list[object]:
        return value if isinstance(value, list) else []

    kind, spec = (str(dig(body, "apiVersion")).partition("/")[0], dig(body, "kind")), dig(body, "spec")
    if kind == KUSTOMIZATION and dig(spec, "sourceRef", "kind") == "GitRepository":
        sources = [spec]
    elif kind == APPLICATION:
        sources = listed(dig(spec, "sources")) or [dig(spec, "source")]
    else:
        return
    for source in sources:
        if folder := posixpath.normpath(f"/{dig(source, 'path') or ''}").lstrip("/"):
            yield folder
        for each in (*listed(dig(source, "components")), *listed(dig(source, "helm", "valueFiles"))):
            from_root = re.fullmatch(r"(?:\$[^/]+)?/(.+)", str(each))
            if from_root or folder:
                yield from_root[1] if from_root else join(folder, str(each))
