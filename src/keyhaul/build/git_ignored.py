"""What a scan of a work tree passes over because Git ignores it. No commit has it, so no agent sees it."""

from collections.abc import Iterator
from contextlib import suppress

from keyhaul.build.kustomize.references import kustomization_in
from keyhaul.build.place import Place
from keyhaul.errors import KeyhaulError
from keyhaul.model import Skipped, dig
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind
from keyhaul.yamlio.objects import load_yaml


class GitIgnored:
    def __init__(self, files: Files, start: str) -> None:
        """A scan that is told to `start` in an ignored folder reads all of it."""
        self._files = files
        self._is_named = files.snapshot.is_ignored(start)

    def __contains__(self, path: str) -> bool:
        if self._is_named:
            return False
        # git-secret has Git ignore the clear name, and commits the hidden form.
        stored = self._files.stored_path(path) if self._files.kind(path) is Kind.FILE else path
        return self._files.snapshot.is_ignored(stored) if stored else False


def ignored(path: str) -> Skipped:
    return Skipped(path, "Git ignores it", ignored_by_git=True)


def bases_of_ignored(files: Files, overlay: str) -> Iterator[Skipped]:
    """An object that an ignored overlay made from a base has the base's file as its own."""
    found, waiting = {overlay}, [overlay]
    while waiting:
        for path in _resources(Place(files, waiting.pop())):
            if path not in found:
                found.add(path)
                waiting.append(path)
    for path in sorted(found):
        if not f"{path}/".startswith(f"{overlay}/"):
            yield Skipped(path or ".", f"not built for {overlay}, which Git ignores", ignored_by_git=True)


def _resources(folder: Place) -> Iterator[str]:
    with suppress(KeyhaulError):  # then it gave no objects either
        if folder.kind is Kind.FOLDER and (file := kustomization_in(folder.files, folder.path)):
            document = next(iter(load_yaml(folder.files.peek(folder.files.resolve(file)).data)), None)
            for field in ("resources", "bases", "components"):
                listed = dig(document, field)
                for place in map(folder.follow, map(str, listed if isinstance(listed, list) else ())):
                    if place.kind:
                        yield place.path
