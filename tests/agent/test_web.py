import json
import socket

import pytest

from keyhaul.agent.settings import ListenAddress
from keyhaul.agent.web import server
from keyhaul.errors import SetupError
from keyhaul.problems import Problem
from tests.support.serving import ANY_PORT, free_address, served, unit

PAGE = {"/", "/api/status", "/api/flux/v6/identity.pub"}
PROBES = {"/healthz", "/readyz"}
ALL = PAGE | PROBES | {"/metrics", "/webhook"}


def routes(agent, on):
    return {path for path in ALL if agent.get(path, on=on).status != 404}


@pytest.fixture
def agent():
    with served() as running:
        yield running


def test_one_listener_serves_everything(agent):
    assert routes(agent, "page") == ALL


def test_metrics_and_webhooks_can_be_exposed_without_the_page():
    with served(metrics=free_address(), webhooks=free_address()) as agent:
        assert routes(agent, "page") == PAGE | PROBES
        assert routes(agent, "metrics") == {"/metrics"} | PROBES
        assert routes(agent, "webhooks") == {"/webhook"} | PROBES


def test_two_options_may_name_one_address():
    shared = free_address()
    with served(metrics=shared, webhooks=shared) as agent:
        assert routes(agent, "metrics") == ALL - PAGE


def test_port_zero_never_puts_the_page_beside_what_was_given_its_own_address():
    with served(metrics=ANY_PORT) as agent:
        assert routes(agent, "metrics") == {"/metrics"} | PROBES


def test_a_taken_port_is_named_and_the_other_listeners_are_closed():
    page = free_address()
    with socket.create_server(ANY_PORT) as other:
        taken = ListenAddress(*other.getsockname())
        with pytest.raises(SetupError) as raised, served(page, metrics=taken):
            pass
    assert str(raised.value) == f"cannot listen on 127.0.0.1:{taken.port}: address already in use"
    assert "--listen-metrics" in raised.value.hint
    with served(page) as agent:
        assert agent.get("/healthz").status == 200


@pytest.mark.parametrize("host", ["localhost", "LocalHost:8080", "127.0.0.1:1", "[::1]:3030", "[::1]"])
def test_the_page_answers_to_loopback_names(agent, host):
    assert {agent.get(path, headers={"Host": host}).status for path in PAGE} == {200}


@pytest.mark.parametrize("host", ["evil.example", "localhost.evil.example:3030", "127.0.0.1.example", ""])
def test_another_name_gets_no_page_but_a_proxy_still_gets_the_rest(agent, host):
    assert {agent.get(path, headers={"Host": host}).status for path in PAGE} == {403}
    assert {agent.get(path, headers={"Host": host}).status for path in ("/healthz", "/metrics")} == {200}


def test_it_is_ready_once_it_has_a_role_even_if_the_commit_is_bad(agent):
    assert (agent.get("/healthz").status, agent.get("/readyz").status) == (200, 503)
    agent.status.role = "standby"
    assert agent.get("/readyz").status == 200
    agent.record(errors=[Problem(code="invalid-input", message="bad")])
    assert agent.get("/readyz").status == 200


@pytest.mark.parametrize("key", ["", "ssh-ed25519 AAAA"])
def test_fluxds_probe_answers_with_or_without_a_key(agent, key):
    agent.key = key
    answer = agent.get("/api/flux/v6/identity.pub")
    assert (answer.status, json.loads(answer.text)) == (200, {"key": key})


def test_the_json_follows_the_status(agent):
    agent.record(revision="abc", units=[unit("apps")])
    answer = agent.get("/api/status")
    status = json.loads(answer.text)
    assert (status["syncedRevision"], status["units"][0]["name"], status["syncing"]) == ("abc", "apps", False)
    assert answer.headers["Content-Type"] == "application/json"
    assert answer.headers["X-Content-Type-Options"] == "nosniff"


def test_the_page_is_read_only(agent):
    assert {agent.request(method, path).status for path in PAGE for method in ("POST", "DELETE")} == {405}


@pytest.mark.parametrize("sent", [b"", b"GET / HTTP/1.1\r\nHo"])
def test_a_connection_that_never_finishes_a_request_is_closed(monkeypatch, sent):
    monkeypatch.setattr(server, "_IDLE_SECONDS", 0.2)
    with served() as agent, agent.connect() as connection:
        connection.settimeout(10)
        connection.sendall(sent)
        assert connection.recv(100) == b""


def test_a_malformed_request_is_refused_and_not_logged(agent, caplog):
    with agent.connect() as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nX-Gitlab-Token hunter2\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert not caplog.records
