"""One history's corner of the world: its namespace, repository, services and processes."""

import asyncio
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.model.clusters import PLURALS, Api, Live
from tests.model.history import Setup
from tests.model.invariants import Invariants, ViolationError
from tests.model.model import HUB, Key, Model, State
from tests.model.processes import Launcher, Process
from tests.model.repository import Repository
from tests.model.sealing import Sealer
from tests.model.services import Services
from tests.support.cluster import write_kubeconfig

PATIENCE_SECONDS = 120
"""With no new request, before a wait is given up. It only keeps a history that has failed from hanging."""


@dataclass
class World:
    """What all histories share."""

    apis: dict[str, Api]
    launcher: Launcher
    sealer: Sealer
    key_file: Path
    folder: Path
    memory: Path
    """Memory-backed, so keyhaul may stage plaintext there."""


class Stage:
    def __init__(self, world: World, seed: int, setup: Setup) -> None:
        self.world, self.setup = world, setup
        self.name = f"model-{seed}-{secrets.token_hex(2)}"
        """Of the namespace, and of the sync."""
        self.folder = world.folder / self.name
        self.apis = {name: each for name, each in world.apis.items() if name == HUB or setup.has_spoke}
        self.model = Model("--prune" in setup.options, setup.confirms_all)
        self.invariants = Invariants(self.model, self.note)
        self.services = Services(self.apis, self.folder / "repository", world.sealer.in_vault)
        self.processes: list[Process] = []
        self.notes: list[str] = []
        self.commit_ids: list[str] = []
        self.broken: list[str] = []
        """The units that the next commit gives a broken file."""
        self.has_broken_head = False
        self.confirmed: set[str] = set()
        """The UIDs of the objects whose deletion has been confirmed."""
        self._began = time.monotonic()

    def note(self, text: str) -> None:
        self.notes.append(f"{time.monotonic() - self._began:7.2f} {text.replace(self.name + '/', '')}")

    async def open(self) -> None:
        (self.folder / "output").mkdir(parents=True)
        await self.services.start()
        self.services.rules.append(self.invariants.see_request)
        addresses = self.services.addresses
        self.repository = Repository(self.folder / "repository", self.name, self.world.sealer, addresses)
        self.services.charts = self.repository.served
        for cluster, api in self.apis.items():
            api.observers[self.name] = partial(self.invariants.see_change, cluster)
            await api.request("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})

    async def close(self) -> None:
        """Deleting the namespace would cost more than several steps."""
        for each in self.processes:
            each.kill()
        await self.services.close()
        for api in self.apis.values():
            api.observers.pop(self.name, None)
            for plural in PLURALS.values():
                await api.request("DELETE", f"/api/v1/namespaces/{self.name}/{plural}")
            for suffix in ("", ".history", ".control", ".identity"):
                await api.request("DELETE", f"/api/v1/namespaces/keyhaul/secrets/keyhaul-{self.name}{suffix}")
        shutil.rmtree(self.world.memory / self.name, ignore_errors=True)

    def commit(self, state: State | None = None) -> None:
        """With no state, only how the present one is written has changed."""
        if state:
            self.model.commit(state)
        hold = self.model.hold
        suspended = hold.unit if hold and hold.how == "suspend-in-git" else None
        id_ = self.repository.commit(self.model.head, suspended, frozenset(self.broken))
        self.has_broken_head = bool(self.broken)
        self.commit_ids[len(self.model.commits) - 1 :] = [id_]

    def sync_options(self) -> list[str]:
        where = [self.services.addresses["git"], "--path", "root", "--namespace", self.name]
        return [*where, "--keys", str(self.world.key_file), *self.setup.options]

    async def start(self, command: str, *arguments: str, machine: str = "laptop") -> Process:
        """Processes of one machine share a home, and so a cache."""
        process = Process(f"{command}-{len(self.processes)}", self.folder / "output")
        self.processes.append(process)
        home, staging = self.folder / "machines" / machine, self.world.memory / self.name / machine
        for each in (home, staging):
            each.mkdir(parents=True, exist_ok=True)
        server = {"server": await self.services.listen(HUB, process)}
        kubeconfig = write_kubeconfig(self.folder / f"{process.name}.json", server, {})
        env = {"HOME": str(home), "TMPDIR": str(home), "KEYHAUL_STAGING_DIR": str(staging)}
        env |= {"VAULT_ADDR": self.services.addresses["keys"], "VAULT_TOKEN": "stand-in"}
        env["SSL_CERT_FILE"] = (
            os.devnull
        )  # nothing here has TLS, and loading authorities is a fifth of the cost
        common = ["--kubeconfig", str(kubeconfig), "--name", self.name]
        await self.world.launcher.start(process, [command, *arguments, *common], env)
        self.mark_busy()
        return process

    async def run(self, command: str, *arguments: str) -> Process:
        process = await self.start(command, *arguments)
        await self.finish(process)
        return process

    async def finish(self, process: Process) -> None:
        await self.until(lambda: process.status is not None, f"{process.name} has not ended")
        text = process.out.read_text()
        errors = json.loads(text).get("errors", ()) if text.startswith("{") and text.endswith("}\n") else ()
        said = [f"{each['code']}: {each['message']}" for each in errors] or process.log().splitlines()[-2:]
        self.note(f"  {process.name} exits with {process.status} {said or ''}")

    async def until(self, is_met: Callable[[], object], otherwise: str) -> None:
        began = time.monotonic()
        while not is_met():
            if self.is_hopeless(began):
                raise ViolationError("nothing hangs", otherwise)
            await self.pause()

    def is_hopeless(self, began: float) -> bool:
        return time.monotonic() - max(began, self.services.busy_at) > PATIENCE_SECONDS

    async def pause(self) -> None:
        await asyncio.sleep(0.1)
        self.raise_violation()

    def raise_violation(self) -> None:
        if self.invariants.violation:
            raise self.invariants.violation

    def mark_busy(self) -> float:
        self.services.busy_at, self.services.asked = time.monotonic(), set()
        return self.services.busy_at

    def is_quiet(self, seconds: float) -> bool:
        """It decides only when the next step comes, and never what is right."""
        return time.monotonic() - self.services.busy_at > seconds

    async def read(self) -> dict[Key, Live]:
        return {
            (cluster, name): each
            for cluster, api in self.apis.items()
            for name, each in (await api.read(self.name)).items()
        }

    def check_files(self) -> None:
        self.invariants.check_files(self.folder / "output", self.folder / "machines")
        self.raise_violation()

    async def expire_leases(self, dead: Process) -> None:
        """As if a quarter of an hour had passed."""
        path = f"/apis/coordination.k8s.io/v1/namespaces/keyhaul/leases/keyhaul-{self.name}"
        for api in self.apis.values():
            lease = await api.request("GET", path)
            if lease and re.search(f"_{dead.pid}_[0-9a-f]+$", lease["spec"].get("holderIdentity") or ""):
                version = {"resourceVersion": lease["metadata"]["resourceVersion"]}
                long_ago = {"renewTime": "2000-01-01T00:00:00.000000Z"}
                await api.request("PATCH", path, {"metadata": version, "spec": long_ago})
