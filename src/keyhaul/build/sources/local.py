"""Folders that stand in for other repositories and artifacts."""

from pathlib import Path

from keyhaul.build.context import Context
from keyhaul.build.place import Place
from keyhaul.errors import SourceError
from keyhaul.model import ObjectId
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.url import GitUrl, looks_like_url


def local_by_name(context: Context, source: ObjectId) -> Place | None:
    """The fullest name wins."""
    folders = context.settings.local_sources
    qualified = f"{source.namespace}/{source.name}"
    full = f"{source.kind}/{qualified}"
    names = [*(key for key in folders if key.lower() == full.lower()), qualified, source.name]
    name = next((name for name in names if name in folders), None)
    return None if name is None else _root(context, folders[name], full)


def local_by_url(context: Context, url: str) -> Place | None:
    for key, folder in context.settings.local_sources.items():
        if looks_like_url(key) and _comparable(key) == _comparable(url):
            return _root(context, folder, url if url.startswith("oci://") else str(GitUrl(url)))
    return None


def _comparable(url: str) -> str:
    return url.lower().rstrip("/") if url.lower().startswith("oci://") else GitUrl(url).comparable


def _root(context: Context, folder: Path, name: str) -> Place:
    if not context.ask(_is_folder, folder):
        raise SourceError(f"there is no folder {folder}, which --source gives for {name}")
    synced = context.root.synced.snapshot
    if isinstance(synced, FolderSnapshot) and synced.root == folder.resolve():
        return Place(context.synced, "")
    return Place(context.open(_folder, folder), "", name)


def _is_folder(_: Context, folder: Path) -> bool:
    return folder.is_dir()


def _folder(context: Context, folder: Path) -> FolderSnapshot:
    return context.once(folder.resolve(), lambda: FolderSnapshot(folder))
