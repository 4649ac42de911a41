"""Every change of access between two commits. It needs no key, and sees further with one."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec import structs

from keyhaul.build.rendered import Rendered
from keyhaul.errors import KeyhaulError
from keyhaul.review.diff.access.files import FileComparison
from keyhaul.review.diff.access.holdings import Commit
from keyhaul.review.diff.access.readers import Key, Readers, differences
from keyhaul.review.diff.access.rules import rule_changes
from keyhaul.review.diff.result import AccessChange, AccessPlace
from keyhaul.review.paths import is_within
from keyhaul.review.rendering import Review
from keyhaul.review.usage import files_looked_at
from keyhaul.secrets import git_crypt
from keyhaul.secrets.git_secret import HiddenFiles
from keyhaul.secrets.sops.creation_rules import CONFIG_NAME

_ORDER = ("added", "regrouped", "removed")


def access_changes(
    before: Rendered, after: Rendered, review: Review
) -> tuple[list[AccessChange], list[KeyhaulError]]:
    """With the reasons why some file's recipients are not known."""
    opener = review.opener()
    base, head = (Commit(side.context.synced.snapshot, opener) for side in (before, after))
    used = _used(head, review.paths, (before, after))
    files = FileComparison(base, head)
    found = list(files.changes(sorted(used)))
    for file in sorted(path for path in base.paths | head.paths if posixpath.basename(path) == CONFIG_NAME):
        if not review.paths or any(is_within(path, posixpath.dirname(file)) for path in used):
            found += rule_changes(base, head, file, used, files.unread)
    found += [*_git_secret_users(base, head), *_git_crypt_users(base, head)]
    return _joined(found), files.unread


def _used(head: Commit, paths: Sequence[str], renders: Iterable[Rendered]) -> set[str]:
    if not paths:
        return set(head.paths)
    read = {path for each in renders for path in files_looked_at(each)} & head.paths
    folders = {posixpath.dirname(path) for path in read if posixpath.basename(path) == "Chart.yaml"}
    for path in paths:
        with suppress(KeyhaulError):
            folders.add(head.files.resolve(path))
    return read | {path for path in head.paths if any(is_within(path, each) for each in folders)}


def _git_secret_users(base: Commit, head: Commit) -> Iterator[AccessChange]:
    with suppress(KeyhaulError):
        folder = HiddenFiles(head.files.snapshot).keys_folder
        yield from differences(base.git_secret_users(), head.git_secret_users(), folder, "git-secret's users")


def _git_crypt_users(base: Commit, head: Commit) -> Iterator[AccessChange]:
    old, new = base.git_crypt_users(), head.git_crypt_users()
    for name in sorted(old | new):
        was, now = old.get(name, {}), new.get(name, {})
        before, after = (Readers.any_of(Key.named("pgp", user) for user in each) for each in (was, now))
        yield from differences(before, after, f"{git_crypt.KEYS_FOLDER}/{name}", "git-crypt's users")
        # A file's name is only a label, and it may since have been encrypted to someone else.
        for user in sorted(was.keys() & now.keys()):
            if head.content(file := now[user]):
                yield from differences(base.addressees(was[user]), head.addressees(file), file, None)


def _joined(changes: Iterable[AccessChange]) -> list[AccessChange]:
    """One for each key and direction. Those who come in are listed first."""
    places: dict[AccessChange, dict[AccessPlace, None]] = {}
    for change in changes:
        places.setdefault(structs.replace(change, places=()), {}).update(dict.fromkeys(change.places))
    joined = (structs.replace(change, places=tuple(own)) for change, own in places.items())
    return sorted(
        joined, key=lambda each: (_ORDER.index(each.change), each.provider or "", each.recipient or "")
    )
