"""The agent's listeners in this process, over a status that the test writes."""

import asyncio
import http.client
import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from keyhaul.agent.metrics import Metrics
from keyhaul.agent.settings import ListenAddress, WebSettings
from keyhaul.agent.status import AgentStatus, PassResult, PassSummary
from keyhaul.agent.web.facts import Facts
from keyhaul.agent.web.server import serving
from keyhaul.problems import Problem
from keyhaul.state.report import (
    Action,
    DecryptedFile,
    Health,
    KeyResult,
    ObjectHealth,
    ObjectResult,
    Report,
    UnitResult,
    UnitState,
    timestamp,
)

ANY_PORT = ListenAddress("127.0.0.1", 0)


def unit(name, state="synced", parent=None, **more):
    return UnitResult(name=name, parent=parent, state=UnitState(state), **more)


def changed(name, action="created", file="all.yaml"):
    where = {"api_version": "v1", "kind": "ConfigMap", "namespace": "shop", "unit": "apps"}
    return ObjectResult(action=Action(action), name=name, file=file, **where)


def well(name, state="synced", parent=None, health="healthy", **more):
    return unit(name, state, parent, health=Health(health), **more)


def live(name, health="healthy", kind="ConfigMap", api_version="v1", **more):
    fields = {"namespace": "shop", "unit": "apps", "file": "all.yaml"} | more
    return ObjectHealth(api_version=api_version, kind=kind, name=name, health=Health(health), **fields)


def large_report(size):
    """The fields of a report with ten objects to a unit. One unit has failed, and blocks a tenth."""
    names = [f"Kustomization/fleet/team-{number:04}" for number in range(size - 1)]
    *others, broken = names
    blocked = others[: size // 10]
    waiting = {"depends_on": (broken,), "reason": f"it depends on {broken}, which is not ready"}
    objects = [
        live(f"config-{at}-{number}", unit=name, file=f"teams/{at}/{number}.yaml")
        for at, name in enumerate(["root", *names])
        for number in range(10)
    ]
    return {
        "units": [
            well("root"),
            *(well(name, "blocked", "root", **waiting) for name in blocked),
            *(well(name, parent="root") for name in others[len(blocked) :]),
            well(broken, "failed", "root"),
        ],
        "object_health": objects,
        "objects": [changed(each.name, "unchanged", each.file) for each in objects],
        "decrypted": [opened(each.file) for each in objects[::10]],
        "errors": [
            *(Problem(code="not-ready", message=waiting["reason"], object=x, units=(x,)) for x in blocked),
            Problem(code="invalid-input", message="the real cause", file="z.yaml", units=(broken,)),
        ],
    }


def opened(file, key="age1one", credential="keys/one"):
    return DecryptedFile(file, "sops", (KeyResult("age", key, credential),))


def free_address():
    with socket.create_server(ANY_PORT) as probe:
        return ListenAddress(*probe.getsockname())


class Served:
    def __init__(self):
        self.status = AgentStatus(
            name="default", version="1", source="https://git.example/fleet", ref="main", paths=()
        )
        self.metrics, self.pushes, self.addresses, self.key = Metrics(), [], {}, ""
        self.history, self.doubts = (), ()

    async def look(self):
        return Facts.own(self.status, self.history, self.doubts)

    def record(self, seconds=1.0, **fields):
        report = Report(name="default", ok=not fields.get("errors"), **fields)
        result = PassResult(PassSummary.of(report, "commit", timestamp(), seconds), report, None)
        self.status.role = "leader"
        self.status.record(result)
        self.metrics.observe(result)

    @property
    def url(self):
        return f"http://{self.addresses['page']}/"

    def request(self, method, path, body=None, headers=None, on="page"):
        connection = http.client.HTTPConnection(self.addresses[on], timeout=60)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return SimpleNamespace(
                status=response.status, headers=response.headers, text=response.read().decode()
            )
        finally:
            connection.close()

    def get(self, path, **how):
        return self.request("GET", path, **how)

    def connect(self):
        host, port = self.addresses["page"].split(":")
        return socket.create_connection((host, int(port)), timeout=60)

    def samples(self):
        """By `name` or `name{value,value}`, as Prometheus would read them."""
        families = text_string_to_metric_families(self.get("/metrics", on="metrics").text)
        return {
            f"{name}{{{','.join(labels.values())}}}".removesuffix("{}"): value
            for family in families
            for name, labels, value, *_ in family.samples
        }


@contextmanager
def served(listen=ANY_PORT, **web):
    agent, loop = Served(), asyncio.new_event_loop()
    listeners = serving(
        WebSettings(listen, **web),
        agent.status,
        agent.look,
        agent.metrics,
        lambda: agent.pushes.append(True),
        lambda: agent.key,
    )
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        agent.addresses = asyncio.run_coroutine_threadsafe(listeners.__aenter__(), loop).result()
        try:
            yield agent
        finally:
            asyncio.run_coroutine_threadsafe(listeners.__aexit__(None, None, None), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
