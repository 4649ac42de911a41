"""Findings about the values of rendered objects."""

import base64
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from keyhaul.build.rendered import Rendered
from keyhaul.build.substitution.fields import must_be_string
from keyhaul.dialects.helm.units import stays_with_keyhaul
from keyhaul.errors import KeyPath, format_key_path
from keyhaul.model import CRD, SECRET, Manifest, Unit, dig, is_identity
from keyhaul.redact import MASK
from keyhaul.review.check.findings import Code, Finding, finding
from keyhaul.review.check.renders.clear_text import ClearText
from keyhaul.review.check.renders.places import Places
from keyhaul.secrets.file import File
from keyhaul.secrets.stand_in import holds_stand_in
from keyhaul.yamlio.objects import leaves, scalar_text, to_object
from keyhaul.yamlio.tree import Mapping

_BASE64_FIELDS = {SECRET: "data", ("", "ConfigMap"): "binaryData"}
_PAYLOAD = re.compile(
    r"^(?:data|binaryData)\.|\.env\[\d+\]\.value$|(?:password|passphrase|token|secret|apikey)$", re.IGNORECASE
)
_NAMES_OF_OBJECTS = ("name", "secretName", "namespace")
_CHECKSUM = re.compile(r"[0-9a-f]{40,64}")
_MORE_PATHS = 5


class ObjectChecks:
    def __init__(self, rendered: Rendered, *, sends_releases: bool) -> None:
        self._rendered, self._sends_releases = rendered, sends_releases
        self._places = Places(rendered.context.synced)
        self._decrypted = {file.path: file for file in rendered.decrypted}
        self._encrypted_whole: dict[str, bool] = {}

    def findings(self, units: Iterable[Unit]) -> Iterator[Finding]:
        """A release that keyhaul installs is not sent: its values rest in Helm's own Secret."""
        for unit in units:
            for manifest in unit.manifests:
                is_installed = stays_with_keyhaul(manifest.id) and not self._sends_releases
                if not (manifest.unsent or is_installed or manifest.id.type == CRD):
                    values = list(leaves(manifest.body))
                    yield from self._types(unit, manifest, values)
                    if self._decrypted and manifest.id.type != SECRET:
                        yield from self._exposure(unit, manifest, values)

    def _types(self, unit: Unit, manifest: Manifest, values: list[tuple[KeyPath, Any]]) -> Iterator[Finding]:
        encoded = _BASE64_FIELDS.get(manifest.id.type)
        is_custom = "." in manifest.id.group and not manifest.id.group.endswith(".k8s.io")
        for path, value in values:
            if isinstance(value, str):
                if path[0] == encoded and not _may_be_base64(value):
                    fix = f"encode it, or move it to {'stringData' if encoded == 'data' else 'data'}"
                    yield self._finding(Code.NOT_BASE64, unit, manifest, path, "the value is not base64", fix)
            elif value is None or (is_custom and path[0] != "metadata"):
                continue  # only its CRD knows
            elif path[0] == encoded or must_be_string(*manifest.id.type, path):
                read_as = "a boolean" if isinstance(value, bool) else "a number"
                message = f"the value must be a string, but YAML reads it as {read_as}"
                fix = "put it in quotes; in an encrypted file, with `keyhaul edit`"
                yield self._finding(Code.NOT_A_STRING, unit, manifest, path, message, fix)

    def _exposure(
        self, unit: Unit, manifest: Manifest, values: list[tuple[KeyPath, Any]]
    ) -> Iterator[Finding]:
        hidden = [
            (path, value)
            for path, value in values
            if value not in (None, "") and not isinstance(value, bool) and manifest.mask.hides(path)
            if not is_identity(manifest.body, path)
        ]
        if hidden and self._is_encrypted_whole(self._origin(manifest)[0]):
            hidden = [each for each in hidden if _PAYLOAD.search(format_key_path(each[0]))]
        exposed = (path for path, value in hidden if not self._is_coincidence(manifest, path, value))
        paths = list(islice(exposed, 1 + _MORE_PATHS))
        if paths:
            yield self._finding(
                Code.SECRET_OUTSIDE_SECRET,
                unit,
                manifest,
                paths[0],
                f"an encrypted value would rest in clear in this {manifest.id.kind}",
                "move it to a Secret and refer to that, or silence this if it need only be hidden in Git",
                tuple(f"also {format_key_path(manifest.mask.shown(each))}" for each in paths[1:]),
            )

    def _is_coincidence(self, manifest: Manifest, path: KeyPath, value: Any) -> bool:
        """A program's output is also masked where a secret only decides whether a clear value is there."""
        if not manifest.built_by and manifest.line:
            return False
        lines = (line.strip().encode(errors="replace") for line in scalar_text(value).splitlines())
        if "annotations" in path and _CHECKSUM.fullmatch(str(value)):  # it makes pods follow their Secret
            return True
        return path[-1] in _NAMES_OF_OBJECTS or all(line in self._clear_text for line in lines)

    @cached_property
    def _clear_text(self) -> ClearText:
        read = self._rendered.context.synced.looked_at()
        return ClearText(each.data for each in read if not each.decryptions)

    def _is_encrypted_whole(self, path: str) -> bool:
        if path not in self._encrypted_whole:
            self._encrypted_whole[path] = _is_encrypted_whole(self._decrypted.get(path))
        return self._encrypted_whole[path]

    def _origin(self, manifest: Manifest) -> tuple[str, int | None]:
        """kustomize's output cannot be traced to a KSOPS file, or to one whose names are encrypted."""
        written = self._written.get((manifest.id.kind, manifest.id.name), [])
        return (
            written[0]
            if manifest.file == manifest.built_by and len(written) == 1
            else (manifest.file, manifest.line)
        )

    @cached_property
    def _written(self) -> dict[tuple[str, str], list[tuple[str, int | None]]]:
        written: dict[tuple[str, str], list[tuple[str, int | None]]] = {}
        for path, file in self._decrypted.items():
            for tree in file.sops_trees:
                body = to_object(tree)
                name = str(dig(body, "kind")), str(dig(body, "metadata", "name"))
                written.setdefault(name, []).append((path, tree.line))
        return written

    def _finding(
        self,
        code: Code,
        unit: Unit,
        manifest: Manifest,
        path: KeyPath,
        message: str,
        fix: str,
        details: tuple[str, ...] = (),
    ) -> Finding:
        name, line = self._origin(manifest)
        if file := self._places.own_file(name):
            line = line and self._places.line_of(file, line, path)
        else:
            by = unit.declared_by
            builder = self._places.own_file(manifest.built_by)
            file, line = (builder or name, None) if builder or not by else (by.file, by.line)
        subject = manifest.id._replace(name=MASK) if holds_stand_in(manifest.id.name) else manifest.id
        return finding(
            code,
            file,
            line,
            message,
            fix,
            subject=str(subject),
            key_path=manifest.mask.shown(path),
            details=details,
        )


def _is_encrypted_whole(file: File | None) -> bool:
    if file is None:
        return False
    trees: list[Mapping] = file.sops_trees
    return file.wholly_secret or any(("kind",) in file.convert(tree)[1] for tree in trees)


def _may_be_base64(text: str) -> bool:
    try:
        base64.b64decode(re.sub(r"[\r\n]", "", text), validate=True)
    except ValueError:
        return "${" in text or holds_stand_in(text)
    return True
