"""Who can read each file today, and each cluster's files."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from functools import cache

from keyhaul.build.context import RenderSettings
from keyhaul.errors import InputError, KeyhaulError, format_key_path
from keyhaul.problems import storable
from keyhaul.review.access.directory import HIDDEN, Directory, pgp_key
from keyhaul.review.access.result import ClusterAccess, ClusterReader, FileAccess, Reader
from keyhaul.review.access.survey import Survey
from keyhaul.review.access.versions import GIT_CRYPT
from keyhaul.review.diff.access.readers import Key
from keyhaul.secrets.sops.recipients import Recipient


def reader_of(key: Recipient, directory: Directory) -> Reader:
    name = Key.of(key).name
    shown = " ".join(name.split()[:2]) if name.startswith("ssh-") else name
    return Reader(storable(key.provider), storable(shown), tuple(map(storable, directory.names_of(key))))


def by_file(survey: Survey) -> Iterator[FileAccess]:
    directory = survey.directory
    reader = cache(lambda key: reader_of(key, directory))
    for each in survey.current:
        for layer in each.version.layers if each.version and each.is_on_disk else ():
            if layer.sops:
                groups = [
                    [reader(Recipient.of(key)) for key in group] for group in layer.sops.metadata.groups
                ]
            elif layer.scheme == GIT_CRYPT:
                name = each.crypt_name or "default"
                users = [reader(pgp_key(user)) for user in survey.crypt_users.get(name, ())]
                groups = [[Reader(GIT_CRYPT, storable(f"key {name}")), *users]]
            else:
                owners = sorted({directory.owner(key) or key for key in layer.addressees})
                groups = [
                    [Reader("pgp", "hidden") if key == HIDDEN else reader(pgp_key(key)) for key in owners]
                ]
            yield FileAccess(
                file=storable(each.path),
                part=storable(format_key_path(layer.within)) or None,
                scheme=layer.scheme,
                groups=[list(dict.fromkeys(group)) for group in groups],
                threshold=layer.sops.metadata.threshold if layer.sops else 1,
            )


def by_cluster(survey: Survey, files: list[FileAccess], warnings: list[KeyhaulError]) -> list[ClusterAccess]:
    """The clusters are the trees that `check` finds. They are rendered offline, and with no key."""
    clusters = []
    for name, read in _files_by_cluster(survey, warnings).items():
        own = [each for each in files if each.file in read]
        alone: dict[Reader, set[str]] = {}
        shared: dict[Reader, set[str]] = {}
        for file in own:
            for reader, count in Counter(each for group in file.groups for each in group).items():
                alone.setdefault(reader, set())
                (alone if count >= file.threshold else shared).setdefault(reader, set()).add(file.file)
        readers = [ClusterReader(each, len(alone[each]), len(shared.get(each, ()))) for each in alone]
        if own:
            clusters.append(ClusterAccess(storable(name), sorted({each.file for each in own}), readers))
    return clusters


def _files_by_cluster(survey: Survey, warnings: list[KeyhaulError]) -> dict[str, set[str]]:
    from keyhaul.review.clusters import all_renders, cluster_of
    from keyhaul.review.layout import Layout
    from keyhaul.review.rendering import Review
    from keyhaul.review.trees import entry_trees, leave_out_archives
    from keyhaul.review.usage import files_looked_at
    from keyhaul.secrets.files import Files
    from keyhaul.source.folder import FolderSnapshot

    found: dict[str, set[str]] = {}
    review, snapshot = Review(None, settings=RenderSettings(offline=True)), FolderSnapshot(survey.top)
    try:
        leave_out_archives(layout := Layout(Files(snapshot, opener := review.opener())))
        for tree in entry_trees(layout) or [()]:
            folders = (posixpath.dirname(each) if each in layout.manifests else each for each in tree)
            hub = ", ".join(dict.fromkeys(each or "." for each in folders)) or "."
            for rendered in all_renders(review.render(snapshot, opener, tree)):
                name = str(cluster_of(rendered) or hub)
                found.setdefault(name, set()).update(map(storable, files_looked_at(rendered)))
                if rendered.errors:
                    message = f"the cluster {name} may have more files: not all of it renders offline"
                    warnings.append(InputError(message, hint="`keyhaul check --offline` says why"))
    except KeyhaulError as error:
        warnings.append(InputError("the clusters are not all known", details=[str(error)]))
    return found
