"""A source that is a folder of manifests."""

from keyhaul.dialects.argo.paths import glob, walk
from keyhaul.dialects.argo.spec import Directory
from keyhaul.errors import InputError, KeyhaulError, LimitError, NotFollowedError
from keyhaul.model import Manifest, Skipped, Unit
from keyhaul.render.context import Context
from keyhaul.render.documents import read_manifests
from keyhaul.render.place import Place
from keyhaul.render.scan import OTHER_SUFFIX
from keyhaul.source.snapshot import Kind, join

_MARKER = "+argocd:skip-file-rendering"
_SUFFIXES = (".yaml", ".yml", ".json", ".jsonnet")


def render_directory(context: Context, folder: Place, options: Directory, unit: Unit) -> None:
    """Reads on after a bad file, so that one run names them all."""
    includes, excludes = (
        glob(each, "any", braces=True) for each in (options.include or "*", options.exclude)
    )
    for name, kind in walk(folder, lambda _: options.recurse):
        path = join(folder.path, name)
        if kind is Kind.FOLDER:
            unit.add([] if options.recurse else [Skipped(path, "directory.recurse is not set")])
        elif excludes(name) or not includes(name):
            unit.add([Skipped(path, "left out by directory.include or directory.exclude")])
        elif not name.endswith(_SUFFIXES):
            is_other_case = name.lower().endswith(_SUFFIXES)
            unit.add([Skipped(path, OTHER_SUFFIX + " in lower case" * is_other_case, is_other_case)])
        elif name.rpartition("/")[2].startswith(".argocd-source"):
            unit.add([Skipped(path, "it overrides an Application's source")])
        elif name.endswith(".jsonnet"):
            raise NotFollowedError(f"{path} is Jsonnet")
        else:
            try:
                unit.add(_read(context, folder.existing_file(name).path))
            except KeyhaulError as error:
                unit.errors.append(error.at(path))


def _read(context: Context, path: str) -> list[Manifest | Skipped]:
    data = context.files.peek(path).data
    if _MARKER.encode() in data:
        return [Skipped(path, f"marked {_MARKER}")]
    try:
        return list(read_manifests(context, path))
    except InputError as error:
        if not isinstance(error, LimitError) and not any(each in data for each in (b"kind", b"ENC[", b"\0")):
            return [Skipped(path, f"not a manifest, and {error.message}", doubtful=True)]
        if not error.hint or ".sourceignore" in error.hint:
            error.hint = "mend the file, or list it in directory.exclude if it is not a manifest"
        raise
