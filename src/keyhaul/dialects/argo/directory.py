"""A source that is a folder of manifests."""

from contextlib import suppress

from keyhaul.build.context import Context
from keyhaul.build.git_ignored import GitIgnored, ignored
from keyhaul.build.place import Place
from keyhaul.build.plain import read_files
from keyhaul.build.scan import OTHER_SUFFIX
from keyhaul.dialects.argo.paths import glob, walk
from keyhaul.dialects.argo.spec import Directory
from keyhaul.errors import InputError, KeyhaulError, LimitError
from keyhaul.model import Skipped, Unit
from keyhaul.source.snapshot import Kind, join

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonnet")


def render_directory(context: Context, folder: Place, options: Directory, unit: Unit) -> list[str]:
    """Reads on after a bad file, so that one run names them all. Returns the Jsonnet files that are left."""
    paths, jsonnet = _files_to_read(folder, options, unit)
    read = Unit(unit.name)
    read_files(context, paths, read)
    unit.add([*read.manifests, *read.skipped])
    for failure in read.errors:
        if failure.file and _is_no_manifest(context, failure.file, failure):
            unit.add([Skipped(failure.file, f"not a manifest, and {failure.message}", doubtful=True)])
            continue
        if failure.hint and ".sourceignore" in failure.hint:
            failure.hint = "mend the file, or list it in directory.exclude if it is not a manifest"
        unit.errors.append(failure)
    return jsonnet


def _files_to_read(folder: Place, options: Directory, unit: Unit) -> tuple[list[str], list[str]]:
    """Manifests, and Jsonnet. The unit is told of all others."""
    includes, excludes = (
        glob(each, "any", braces=True) for each in (options.include or "*", options.exclude)
    )
    paths, jsonnet = [], []
    by_git = GitIgnored(folder.files, folder.path)

    def enters(name: str) -> bool:
        return options.recurse and join(folder.path, name) not in by_git

    for name, kind in walk(folder, enters):
        path = join(folder.path, name)
        if kind is Kind.FOLDER and options.recurse and path in by_git:
            unit.add([ignored(path)])
        elif kind is Kind.FOLDER:
            unit.add([] if options.recurse else [Skipped(path, "directory.recurse is not set")])
        elif excludes(name) or not includes(name):
            unit.add([Skipped(path, "left out by directory.include or directory.exclude")])
        elif not (name.endswith(_SUFFIXES) or options.disable_extension_filter):
            is_other_case = name.lower().endswith(_SUFFIXES)
            unit.add([Skipped(path, OTHER_SUFFIX + " in lower case" * is_other_case, is_other_case)])
        elif name.rpartition("/")[2].startswith(".argocd-source"):
            unit.add([Skipped(path, "it overrides an Application's source")])
        elif path in by_git:
            unit.add([ignored(path)])
        elif name.endswith(".jsonnet"):
            jsonnet.append(path)  # as it is named, since a symlink's imports start beside the link
        else:
            try:
                paths.append(folder.existing_file(name).path)
            except KeyhaulError as error:
                unit.errors.append(error.at(path))
    return paths, jsonnet


def _is_no_manifest(context: Context, path: str, error: KeyhaulError) -> bool:
    """Argo CD passes over a file that does not parse, unless it looks like a manifest."""
    if isinstance(error, InputError) and not isinstance(error, LimitError):
        with suppress(KeyhaulError):
            return not any(each in context.files.peek(path).data for each in (b"kind", b"ENC[", b"\0"))
    return False
