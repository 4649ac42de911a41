"""The cluster as the charts of one render see it."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from keyhaul.build.charts.cluster import Accounts, Capabilities, Reply, Witness
from keyhaul.kube.config import ClusterConfig
from keyhaul.model import Object
from keyhaul.once import Once
from keyhaul.programs.threads import in_background
from keyhaul.state.settings import SyncSettings

if TYPE_CHECKING:
    from keyhaul.kube.client import Client
    from keyhaul.kube.discovery import Discovery


class ChartReader:
    """Blocks, so it is for threads with no event loop. It connects, and imports, only when it is asked."""

    def __init__(self, config: ClusterConfig, settings: SyncSettings) -> None:
        self._config, self._settings = config, settings
        self._survey: Once[None, tuple[Capabilities, Discovery]] = Once()
        self._replies: dict[tuple[Accounts, str], Reply] = {}

    @property
    def was_asked(self) -> bool:
        return bool(self._survey.results())

    def capabilities(self) -> Capabilities | None:
        return self._surveyed()[0]

    def replies(self, accounts: Accounts, paths: Sequence[str]) -> list[Reply]:
        from keyhaul.kube.client import connect

        discovery = self._surveyed()[1]

        async def read() -> list[Reply]:
            async with connect(self._config) as client:
                return [await self._reply(client, discovery, accounts, path) for path in paths]

        return asyncio.run(read()) if paths else []

    @contextmanager
    def serving(self, accounts: Accounts, capabilities: Capabilities, witness: Witness) -> Iterator[Object]:
        from keyhaul.engine.lookups import rule_for_helm
        from keyhaul.kube.client import connect
        from keyhaul.kube.gateway import gateway

        discovery = self._surveyed()[1]
        address: Future[str] = Future()
        finished: Future[None] = Future()

        async def serve() -> None:
            async with connect(self._config) as client:

                async def look_up(path: str) -> Reply:
                    return witness(path, await self._reply(client, discovery, accounts, path))

                async with gateway(client, rule_for_helm(capabilities, look_up)) as server:
                    address.set_result(server)
                    await asyncio.wrap_future(finished)

        server = in_background(lambda: asyncio.run(serve()))
        try:
            either: list[Future[Any]] = [address, server]
            wait(either, return_when=FIRST_COMPLETED)
            if server.done():
                server.result()  # raises what kept it from starting
            yield {
                "current-context": "gateway",
                "clusters": [{"name": "gateway", "cluster": {"server": address.result()}}],
                "contexts": [{"name": "gateway", "context": {"cluster": "gateway"}}],
            }
        finally:
            finished.set_result(None)
            server.result()

    def is_outdated(self) -> bool:
        """Whether the cluster would now answer anything otherwise."""
        now = ChartReader(self._config, self._settings)
        if now.capabilities() != self.capabilities():
            return True
        for accounts in {accounts for accounts, _ in self._replies}:
            asked = {path: reply for (asker, path), reply in self._replies.items() if asker == accounts}
            if now.replies(accounts, list(asked)) != list(asked.values()):
                return True
        return False

    async def _reply(self, client: "Client", discovery: "Discovery", accounts: Accounts, path: str) -> Reply:
        from keyhaul.engine.lookups import look_up

        if (accounts, path) not in self._replies:
            reply = await look_up(client, discovery, self._settings, accounts, path)
            self._replies.setdefault((accounts, path), reply)
        return self._replies[accounts, path]

    def _surveyed(self) -> "tuple[Capabilities, Discovery]":
        return self._survey.get(None, lambda: asyncio.run(self._make_survey()))

    async def _make_survey(self) -> "tuple[Capabilities, Discovery]":
        from keyhaul.kube.client import connect
        from keyhaul.kube.discovery import discover

        async with connect(self._config) as client:
            version, discovery = await client.transport.request("GET", "/version"), await discover(client)
        resources = [resource for served in discovery.served.values() for resource in served]
        apis = {each.api_version for each in resources} | {
            f"{each.api_version}/{each.kind}" for each in resources
        }
        # As in Argo CD, without a vendor's suffix, which a chart's range would take for a pre-release.
        numbers = re.search(r"\d+(?:\.\d+)+", str(version.get("gitVersion")))
        return Capabilities(f"v{numbers[0]}" if numbers else "", tuple(sorted(apis))), discovery
