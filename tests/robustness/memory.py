"""A source in memory, rendered as `keyhaul render` does."""

import posixpath

from keyhaul.build.context import RenderSettings
from keyhaul.dialects.helm.template import expand_charts
from keyhaul.masking.shown import masked
from keyhaul.secrets.opener import Opener
from keyhaul.source.repository import Repository
from keyhaul.source.snapshot import Kind, Origin, Snapshot
from keyhaul.source.url import GitUrl
from keyhaul.tree.whole import render_whole
from keyhaul.yamlio.objects import dump_yaml
from tests.support.argo import URL


class MemorySnapshot(Snapshot):
    def __init__(self, files):
        self._files = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}
        self._listings = {"": {}}
        self.repository = Repository(GitUrl(URL))
        for path in files:
            kind = Kind.FILE
            while path:
                path, name = posixpath.split(path)
                self._listings.setdefault(path, {})[name], kind = kind, Kind.FOLDER

    @property
    def origin(self):
        url = GitUrl(URL)
        return Origin(URL, url.identity, url.server)

    def listing(self, folder):
        return self._listings[folder]

    def content(self, path):
        return self._files[path]


def render_files(files, keyring, path="root", *, with_charts=False):
    snapshot, settings = MemorySnapshot(files), RenderSettings(offline=True)
    result = render_whole(snapshot, Opener(keyring), [path], settings, follows=True, namespace="default")
    if with_charts:
        expand_charts(result, "default")
    dump_yaml(map(masked, result.manifests)).encode()
    return result
