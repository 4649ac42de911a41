"""A quick look for any encryption, so that a repository with none does not pay for the comparison."""

from collections.abc import Sequence

from keyhaul.build.committed import Committed
from keyhaul.build.rendered import Rendered
from keyhaul.review.paths import is_within
from keyhaul.secrets.sops.embedded import holds_encoded
from keyhaul.secrets.sops.envelope import MARKER

_SET_UP = (".sops.yaml", "/paths/mapping.cfg", ".gpg", ".secret")
_DATA_FILES = (".yaml", ".yml", ".json", ".env", ".ini", ".enc", ".sops")


def shows_encryption(before: Rendered, after: Rendered, head: Committed, paths: Sequence[str]) -> bool:
    """Of the files that no unit read, only those with the name of a data file are opened."""
    old, new = (
        [each for files in side.context.all_files() for each in files.looked_at()] for side in (before, after)
    )
    if any(each.sops or each.decryptions for each in (*old, *new)):
        return True
    if any(path.endswith(_SET_UP) for path in head.paths):
        return True
    unread = {path for path in head.paths if path.endswith(_DATA_FILES)} - {each.path for each in new}
    folders = [after.context.synced.resolve(path) for path in paths or [""]] if not after.errors else [""]
    others = (head.content(path) for path in unread if any(is_within(path, each) for each in folders))
    data = b"\0".join(each.data for each in new)
    return _is_ciphertext(data) or any(map(_is_ciphertext, others))


def _is_ciphertext(data: bytes) -> bool:
    return MARKER.encode() in data or holds_encoded(data)
