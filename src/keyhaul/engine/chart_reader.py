"""The cluster as charts see it."""

import asyncio
import re
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import Any, TypeVar

from keyhaul.build.cluster import Accounts, Capabilities, Reply, Witness
from keyhaul.engine.lookups import look_up, looked_at, rule_for_helm
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery, discover
from keyhaul.kube.gateway import gateway
from keyhaul.model import Object, ObjectId
from keyhaul.once import Once
from keyhaul.state.settings import SyncSettings

T = TypeVar("T")


class ChartReader:
    """Its answers hold until `refresh`. It blocks, so it is for other threads than that of `loop`."""

    def __init__(self, client: Client, loop: asyncio.AbstractEventLoop, settings: SyncSettings) -> None:
        self._client, self._loop, self._settings = client, loop, settings
        self._survey: Once[None, tuple[Capabilities, Discovery]] = Once()
        self._replies: dict[tuple[Accounts, str], Reply] = {}

    @property
    def was_asked(self) -> bool:
        return bool(self._survey.results())

    def capabilities(self) -> Capabilities | None:
        return self._surveyed()[0]

    def replies(self, accounts: Accounts, paths: Sequence[str]) -> list[Reply]:
        discovery = self._surveyed()[1]
        return [self._ask(self._reply(discovery, accounts, path)) for path in paths]

    @contextmanager
    def serving(self, accounts: Accounts, capabilities: Capabilities, witness: Witness) -> Iterator[Object]:
        discovery, stack = self._surveyed()[1], AsyncExitStack()

        async def witnessed(path: str) -> Reply:
            return witness(path, await self._reply(discovery, accounts, path))

        rule = rule_for_helm(capabilities, witnessed)
        server = self._ask(stack.enter_async_context(gateway(self._client, rule)))
        try:
            yield {
                "current-context": "gateway",
                "clusters": [{"name": "gateway", "cluster": {"server": server}}],
                "contexts": [{"name": "gateway", "context": {"cluster": "gateway"}}],
            }
        finally:
            self._ask(stack.aclose())

    def looked_at(self) -> set[ObjectId]:
        """One with no name stands for a list."""
        found = (
            looked_at(discovery, path)
            for _, discovery in self._survey.results()
            for _, path in [*self._replies]
        )
        return {each for each in found if each}

    async def refresh(self) -> bool:
        """Whether the cluster would now answer anything otherwise."""
        if not (surveys := self._survey.results()):
            self._survey = Once()  # it may hold a failure
            return False
        earlier, survey = dict(self._replies), Once[None, tuple[Capabilities, Discovery]]()
        try:
            now = await self.survey()
        except KeyhaulError:
            self._survey, self._replies = survey, {}
            return True  # the next render reports it, if it lasts
        replies = {key: await look_up(self._client, now[1], self._settings, *key) for key in earlier}
        survey.get(None, lambda: now)
        self._survey, self._replies = survey, self._replies | replies
        return now[0] != surveys[0][0] or replies != earlier

    async def survey(self) -> tuple[Capabilities, Discovery]:
        version = await self._client.transport.request("GET", "/version")
        discovery = await discover(self._client)
        resources = [resource for served in discovery.served.values() for resource in served]
        apis = {each.api_version for each in resources} | {
            f"{each.api_version}/{each.kind}" for each in resources
        }
        # As in Argo CD, without a vendor's suffix, which a chart's range would take for a pre-release.
        numbers = re.search(r"\d+(?:\.\d+)+", str(version.get("gitVersion")))
        return Capabilities(f"v{numbers[0]}" if numbers else "", tuple(sorted(apis))), discovery

    async def _reply(self, discovery: Discovery, accounts: Accounts, path: str) -> Reply:
        if reply := self._replies.get((accounts, path)):
            return reply
        reply = await look_up(self._client, discovery, self._settings, accounts, path)
        return self._replies.setdefault((accounts, path), reply)

    def _surveyed(self) -> tuple[Capabilities, Discovery]:
        return self._survey.get(None, lambda: self._ask(self.survey()))

    def _ask(self, question: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(question, self._loop).result()
