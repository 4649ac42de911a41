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
from keyhaul.agent.web.server import serving
from keyhaul.state.report import Action, ObjectResult, Report, UnitResult, UnitState, timestamp

ANY_PORT = ListenAddress("127.0.0.1", 0)


def unit(name, state="synced", parent=None, **more):
    return UnitResult(name=name, parent=parent, state=UnitState(state), **more)


def changed(name, action="created", file="all.yaml"):
    where = {"api_version": "v1", "kind": "ConfigMap", "namespace": "shop", "unit": "apps"}
    return ObjectResult(action=Action(action), name=name, file=file, **where)


def free_address():
    with socket.create_server(ANY_PORT) as probe:
        return ListenAddress(*probe.getsockname())


class Served:
    def __init__(self):
        self.status = AgentStatus(
            name="default", version="1", source="https://git.example/fleet", ref="main", paths=()
        )
        self.metrics, self.pushes, self.addresses, self.key = Metrics(), [], {}, ""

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
