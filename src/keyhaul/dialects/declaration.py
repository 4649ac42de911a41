"""What the tree needs to know of an object that stands for more objects."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping

from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest, ObjectId, Unit
from keyhaul.redact import Redactor
from keyhaul.render.context import Context
from keyhaul.render.lookup import Lookup
from keyhaul.yamlio.objects import leaves


class Declaration(ABC):
    def __init__(self, manifest: Manifest, object_id: ObjectId) -> None:
        self.manifest = manifest
        self.unit = Unit(str(object_id), id=object_id, declared_by=manifest)
        self.variables: Mapping[str, str] = {}
        self.path_manifests: list[Manifest] = []
        """If it takes the place of a path: the operator's variables, and what the path itself rendered."""

    def covers(self, context: Context, lookup: Lookup, path: str) -> bool:
        """Whether it stands for this folder of the synced source."""
        return False

    @abstractmethod
    def render(self, context: Context, lookup: Lookup) -> None:
        """Fills in the unit, or raises.

        `lookup` raises `AwaitedError` for an object that another unit may yet declare. This is then called
        again, so it keeps what was costly to make.
        """

    def provisional(self) -> list[Manifest]:
        """While it waits: what it has built so far."""
        return []


def discreet(error: KeyhaulError, declared_by: Manifest, redactor: Redactor) -> KeyhaulError:
    """Errors quote the paths and names of a spec, into which a secret may have been substituted."""
    fields = leaves(declared_by.body.get("spec"))
    if not declared_by.secret_keys and not any(
        declared_by.is_secret(("spec", *path), value) for path, value in fields
    ):
        return error
    error = copy.copy(error)
    error.message = redactor.scrub(error.message)
    error.args, error.details = (error.message,), tuple(map(redactor.scrub, error.details))
    error.key_path = tuple(redactor.scrub(each) if isinstance(each, str) else each for each in error.key_path)
    error.file, error.subject, error.hint = (
        text and redactor.scrub(text) for text in (error.file, error.subject, error.hint)
    )
    return error
