"""Runs `check` in process."""

from contextlib import nullcontext

from keyhaul.build.context import RenderSettings
from keyhaul.review.check.check import check
from keyhaul.review.rendering import Review
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.source.folder import FolderSnapshot


def findings(repo, *paths, keys=(), settings=None, recipients=(), base=None, **review):
    """With no `keys`, none at all is tried. `review` has the other fields of a Review."""
    with Keyring(keys) if keys else nullcontext() as keyring:
        asked = Review(keyring, paths, settings or RenderSettings(offline=True), **review)
        return check(FolderSnapshot(repo.path), asked, recipients, base)


def places(found):
    return [(each.code, each.file, each.line) for each in found]
