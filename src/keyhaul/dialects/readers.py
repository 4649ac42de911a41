"""Gives each followed object the reader that `kinds.READERS` names for it."""

from pkgutil import resolve_name

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.dialects.declaration import Declaration
from keyhaul.dialects.destinations import RemoteRelease
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.kinds import FOLLOWED, READERS
from keyhaul.errors import LeftAloneError
from keyhaul.model import Manifest, ObjectId


class _NeverCreated(Declaration):
    """Its own unit would not send it, so no controller would ever see it."""

    def render(self, context: Context, lookup: Lookup) -> None:
        raise LeftAloneError(f"it is {self.manifest.unsent}")


def declaration_of(manifest: Manifest, object_id: ObjectId) -> Declaration:
    if manifest.unsent not in (None, FOLLOWED):
        return _NeverCreated(manifest, object_id)
    if is_release(object_id):
        return RemoteRelease(manifest, object_id)
    reader: type[Declaration] = resolve_name(READERS[object_id.type])
    return reader(manifest, object_id)
