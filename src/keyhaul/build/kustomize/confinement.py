"""Tells the builds whose secrets can end up only in the data of Secrets. Those need no run on decoys."""

import re
from dataclasses import replace

from keyhaul.build.kustomize.references import Reference, Role, spellings
from keyhaul.model import SECRET, Manifest, Mask, Object, dig, is_identity
from keyhaul.secrets.file import File
from keyhaul.secrets.opener import Stored
from keyhaul.secrets.sops.container import Format

_DATA = ("data", "stringData")
_COPYING_FIELDS = ("replacements", "vars", "transformers", "validators")
# A JSON patch can move a value, and any patch can turn a Secret into something else.
_COPYING_PATCH = re.compile(rb"(?i)\b(?:copy|move)\b|/kind\b|/apiVersion\b|allowKindChange|\\[xuU/]")


class Confinement:
    """For one staged copy."""

    def __init__(self) -> None:
        self.confined = 0
        """How many of its secret inputs go into a Secret's data."""
        self.copies = False
        """kustomize may carry a value from one place to another."""
        self._clear: list[bytes] = []
        self._uses: dict[Stored, str] = {}

    def note_reference(self, stored: Stored, reference: Reference) -> None:
        """A file that several fields name is staged, and noted, only once."""
        if stored.decryptions or stored.sops:
            self.copies |= self._uses.setdefault(stored, reference.field) != reference.field

    def note_kustomization(self, document: Object, text: bytes) -> None:
        self.copies |= any(document[key] for name in _COPYING_FIELDS for key in spellings(document, name))
        self.copies |= bool(_COPYING_PATCH.search(text))
        self._clear.append(text)

    def note_file(self, file: File, reference: Reference) -> None:
        if not file.decryptions:
            self.copies |= reference.role in (Role.FILE, Role.PATCH) and bool(
                _COPYING_PATCH.search(file.data)
            )
            self._clear.append(file.data)
        elif reference.role is Role.RESOURCE:
            self.note_manifests(file)
        elif reference.field.startswith("secretGenerator"):
            self.note_entries(file, is_env=reference.role is Role.GENERATOR_ENV)

    def note_manifests(self, file: File) -> None:
        documents = [file.convert(tree) for tree in file.sops_trees]
        self.confined += bool(documents) and all(
            (dig(body, "apiVersion"), dig(body, "kind")) == ("v1", "Secret")
            and all(path[0] in _DATA or is_identity(body, path) for path in paths)
            for body, paths in documents
        )

    def note_entries(self, file: File, *, is_env: bool) -> None:
        """kustomize makes a key of each further line of a value in an env file, and sops writes none."""
        self.confined += bool(file.decryptions) and (not is_env or file.sops_format is Format.DOTENV)

    def masking(self, manifest: Manifest) -> Manifest:
        """Substitution has to know which placeholders were written in clear."""
        if manifest.id.type != SECRET:
            return manifest
        paths = frozenset(
            (field, key)
            for field in _DATA
            for key, value in (manifest.body.get(field) or {}).items()
            if "$" not in str(value)
            or not any(str(value).encode(errors="replace") in each for each in self._clear)
        )
        return replace(manifest, mask=Mask(paths))
