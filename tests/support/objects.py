"""Calls the steps of a sync directly, for objects under a unit's policy, against the real API server."""

import asyncio

import yaml

from keyhaul.apply.plan import Step, make_plan
from keyhaul.apply.writer import Writer
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.kube.discovery import discover
from keyhaul.kube.live import read_live
from keyhaul.model import Manifest, Mask, Unit, UnitPolicy
from keyhaul.state.settings import SyncName, SyncSettings
from keyhaul.tree.targets import Targets


class Objects:
    def __init__(self, cluster):
        self.cluster = cluster
        self.name = SyncName(cluster.name)
        self.entries = []
        self.warnings = []

    def call(self, work, meanwhile=lambda: None):
        """Runs `work(client, discovery)`. `meanwhile` plays the cluster's controllers, in a thread."""

        async def run():
            async with connect(load_config(self.cluster.kubeconfig)) as client:
                self.client, discovery = client, await discover(client)
                return (await asyncio.gather(work(client, discovery), asyncio.to_thread(meanwhile)))[0]

        return asyncio.run(run())

    def target(self, discovery, text, hook=None, **policy):
        manifest = Manifest(yaml.safe_load(text), "x.yaml", 1, Mask(), hook=hook)
        unit = Unit("unit", [manifest], policy=UnitPolicy(**policy))
        return Targets(self.cluster.name, self.name, b"key").of([unit], discovery)["unit"][0]

    def write(self, text, adopt=False, **policy):
        """Plans and writes one object, and says what happened to it."""

        async def work(client, discovery):
            target, settings = self.target(discovery, text, **policy), SyncSettings(self.name, adopt=adopt)
            live = await read_live(client, discovery, [target.id], metadata_only=True)
            plan = make_plan([target], {each.id: each for each in self.entries}, live, settings)
            [change], self.warnings = plan.changes, plan.warnings
            if change.step in (Step.KEEP, Step.IGNORE, Step.REFUSE):
                return change.step.name.lower()
            resource = discovery.find(target.body["apiVersion"], target.id.kind)
            action, result = await Writer(client, resource, change, settings).write()
            self.entries = [change.target.entry(result)]
            return action.name.lower()

        return self.call(work)
