"""Runs `check` in process."""

from keyhaul.render.context import RenderSettings
from keyhaul.review.check.run import CheckRequest, check
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.source.folder import FolderSnapshot


def findings(repo, *paths, keys=(), settings=None, **request):
    """With no `keys`, none at all is tried. `request` has the other fields of a CheckRequest."""
    with Keyring(keys) if keys else Keyring.empty() as keyring:
        asked = CheckRequest(paths, settings or RenderSettings(offline=True), **request)
        return check(FolderSnapshot(repo.path), keyring, asked)


def places(found):
    return [(each.code, each.file, each.line) for each in found]
