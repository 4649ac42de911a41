"""The agent's Renderer on a repository under test, with a cluster that is only a table of objects."""

import asyncio
from contextlib import asynccontextmanager

from keyhaul.agent.renderer import Renderer
from keyhaul.agent.settings import AgentSettings, IdentitySettings
from keyhaul.build.cluster import Capabilities
from keyhaul.build.context import RenderSettings
from keyhaul.build.lookup import Lookup
from keyhaul.dialects.helm.inputs import gather_inputs
from keyhaul.dialects.helm.units import release_units, releases_of
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.open import open_source
from keyhaul.state.settings import SyncName, SyncSettings
from keyhaul.tree.whole import render_whole

DEADLINE = 60


class TableCluster:
    is_preview = False

    def __init__(self):
        self.refused = {}
        self.objects, self.version, self.for_charts = {}, "v1.30.0", self

    def __call__(self, object_id):
        return self.objects.get(object_id)

    def may_create(self, account, object_id):
        return account.namespace == object_id.namespace

    def recorded_branch(self, repository):
        return ""

    def fixed_declarations(self, parent):
        return {}

    def capabilities(self):
        return Capabilities(self.version, ("v1",))


class Renders:
    def __init__(self, repo, keyring, *, as_folder, paths, render):
        self.repo, self.cluster, self._keyring, self._as_folder = repo, TableCluster(), keyring, as_folder
        self.settings = AgentSettings(
            source=repo.url,
            ref="main",
            paths=paths,
            render=RenderSettings(**render),
            sync=SyncSettings(SyncName("default", "keyhaul")),
            identity=IdentitySettings("key", "keyhaul"),
            poll_seconds=3600,
        )
        self.renderer, self.news, self.snapshot = Renderer(self.settings, keyring), asyncio.Event(), None
        self.renderer.on_news = self.news.set

    def commit(self, files=None):
        self.repo.write(files or {}).commit()
        if self._as_folder:
            self.snapshot = open_source(str(self.repo.path))
        else:
            self.snapshot = open_source(self.repo.url, "main", previous=self.snapshot)

    async def render(self):
        self.news.clear()
        return await self.renderer.render(self.snapshot, "default", self.cluster)

    async def hear_news(self):
        await asyncio.wait_for(self.news.wait(), DEADLINE)

    async def settled(self, files=None):
        """On a busy machine, any build may be left running."""
        if files is not None:
            self.commit(files)
        while True:
            rendered = await self.render()
            if not any(unit.awaited for unit in rendered.units):
                return rendered
            await self.hear_news()

    def fresh(self):
        """As a command renders it that keeps nothing."""
        snapshot = open_source(str(self.repo.path)) if self._as_folder else open_source(self.repo.url, "main")
        paths, settings = self.settings.paths, self.settings.render
        with Keyring(self._keyring._paths) as keyring:
            rendered = render_whole(snapshot, Opener(keyring), paths, settings, cluster=self.cluster)
            return rendered, self.inputs(rendered)

    def inputs(self, rendered):
        lookup = Lookup(rendered.manifests, "default", rendered.redactor, self.cluster)
        releases = releases_of(release_units(rendered.units, "default"))
        return {each.id.name: gather_inputs(rendered.context, lookup, each) for each in releases}


@asynccontextmanager
async def rendering(repo, *keys, as_folder=False, polls=False, paths=("root",), **render):
    with Keyring([key.file for key in keys]) as keyring:
        renders = Renders(repo, keyring, as_folder=as_folder, paths=paths, render=render)
        polling = [asyncio.create_task(renders.renderer.poll_sources())] if polls else []
        try:
            yield renders
        finally:
            for task in polling:
                task.cancel()


def unit_named(rendered, name):
    (unit,) = [each for each in rendered.units if each.name.rpartition("/")[2] == name]
    return unit


def data_of(rendered, name):
    """Of the one ConfigMap of this name."""
    (found,) = [each for each in rendered.manifests if (each.id.kind, each.id.name) == ("ConfigMap", name)]
    return found.body["data"]
