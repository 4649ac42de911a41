"""The API servers that all histories share, and what the test itself sees and does there."""

import asyncio
import json
import ssl
from base64 import b64decode
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import aiohttp

from keyhaul.kube.sandbox import Sandbox, sandbox
from keyhaul.programs.catalog import find
from keyhaul.programs.process import serving

PLURALS = {"config": "configmaps", "secret": "secrets", "claim": "persistentvolumeclaims"}
LABEL = "model-"
"""A claim has no data, so its keys are labels that begin with this."""
_CONTROLLERS = "garbage-collector-controller,namespace-controller,persistentvolumeclaim-protection-controller"


@contextmanager
def cluster():
    with sandbox() as box:
        options = [f"--kubeconfig={box.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        command = [find("kube-controller-manager"), *options, f"--controllers={_CONTROLLERS}"]
        with serving([*command, "--kube-api-qps=200"], box.folder / "kube-controller-manager.log"):
            yield box


@dataclass(frozen=True)
class Live:
    uid: str
    version: str
    data: dict[str, str]
    is_going: bool
    finalizers: list[str]
    labels: dict[str, str]

    @classmethod
    def of(cls, body: dict) -> "Live":
        metadata = body["metadata"]
        name, labels, data = metadata["name"], metadata.get("labels", {}), body.get("data", {})
        if name.startswith("claim"):
            data = {key.removeprefix(LABEL): each for key, each in labels.items() if key.startswith(LABEL)}
        elif name.startswith("secret"):
            data = {key: b64decode(each).decode() for key, each in data.items()}
        is_going, finalizers = "deletionTimestamp" in metadata, metadata.get("finalizers", [])
        return cls(metadata["uid"], metadata["resourceVersion"], data, is_going, finalizers, labels)


def path_of(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{namespace}/{PLURALS[name.partition('-')[0]]}/{name}"


class Api:
    def __init__(self, box: Sandbox) -> None:
        self.port, self.token = box.port, box.token
        self.tls = ssl.create_default_context(cafile=box.certificate)
        self.observers: dict[str, Callable[[str, Live, bool], None]] = {}
        """By namespace. Each is told every change: the name, the object, and whether it has gone."""
        self._session = aiohttp.ClientSession(
            box.server,
            headers={"Authorization": f"Bearer {box.token}"},
            connector=aiohttp.TCPConnector(ssl=self.tls, limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
            read_bufsize=1 << 22,
        )
        self.watches = [asyncio.create_task(self._watch(each)) for each in PLURALS.values()]

    async def close(self) -> None:
        for each in self.watches:
            each.cancel()
        await self._session.close()

    async def request(self, method: str, path: str, body: dict | None = None) -> dict | None:
        """None if the object is not there, or has changed since the version that `body` names."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        how = {"data": body and json.dumps(body), "headers": {"Content-Type": kind}}
        query = {} if method in ("GET", "DELETE") else {"fieldManager": "someone"}
        async with self._session.request(method, path, params=query, **how) as response:
            answer = await response.json()
        assert response.status < 300 or response.status in (404, 409), answer
        return answer if response.status < 300 else None

    async def read(self, namespace: str) -> dict[str, Live]:
        lists = [
            await self.request("GET", f"/api/v1/namespaces/{namespace}/{each}") for each in PLURALS.values()
        ]
        return {each["metadata"]["name"]: Live.of(each) for one in lists for each in one["items"]}

    async def _watch(self, plural: str) -> None:
        """From one version to the next with no gap, or else the run fails."""
        version = (await self.request("GET", f"/api/v1/{plural}"))["metadata"]["resourceVersion"]
        while True:
            query = {"watch": "1", "resourceVersion": version, "allowWatchBookmarks": "true"}
            async with self._session.get(f"/api/v1/{plural}", params=query) as response:
                async for line in response.content:
                    event = json.loads(line)
                    assert event["type"] != "ERROR", event
                    metadata = event["object"]["metadata"]
                    version = metadata["resourceVersion"]
                    if observer := self.observers.get(metadata.get("namespace")):
                        observer(metadata["name"], Live.of(event["object"]), event["type"] == "DELETED")
