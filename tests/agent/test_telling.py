"""The log, Events and notifications."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from keyhaul.agent import log, notify
from keyhaul.agent.events import Events
from keyhaul.agent.senders import outbox
from keyhaul.agent.settings import NotifySettings
from keyhaul.agent.status import PassResult, PassSummary
from keyhaul.errors import InputError
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.problems import Problem
from keyhaul.state.lease import sole_writer
from keyhaul.state.report import Action, ObjectResult, Report
from keyhaul.state.settings import SyncName
from tests.support.relay import refusal, running

ODD = 'a\nlevel=info "b" \x1b[2J\u2028<!channel> <https://example.invalid|c> &.yaml'


def failed(*files):
    errors = [Problem(code="no-key", message="no key", file=file, hint="add one") for file in files]
    return Report(name="n", revision="abc", errors=errors)


def synced(count=0):
    same = {"api_version": "v1", "kind": "Secret", "namespace": "shop", "unit": ".", "file": ODD}
    objects = [ObjectResult(action=Action.CREATED, name=f"s{each}", **same) for each in range(count)]
    return Report(name="n", ok=True, revision="abc", objects=objects)


def passes(*reports):
    for previous, report in zip((None, *reports), reports, strict=False):
        yield PassResult(PassSummary.of(report, "interval", "2026-01-02T03:04:05Z", 1), report, previous)


@pytest.fixture
def logged(monkeypatch, capsys):
    monkeypatch.setattr(log, "_log", log._Log())
    log._log.start("json", verbose=False, repeat_seconds=300)
    return lambda: [json.loads(line) for line in capsys.readouterr().err.splitlines()]


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(
            (self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        )
        if self.server.status is None:
            self.server.finished.wait()
            return
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(tmp_path):
    with running(ThreadingHTTPServer(("127.0.0.1", 0), _Receiver)) as server:
        server.posts, server.status, server.finished = [], 200, threading.Event()
        server.url, server.file = f"http://127.0.0.1:{server.server_port}", tmp_path / "url"
        server.file.write_text(f"\ufeff{server.url}/T0KEN\r\n")
        yield server
        server.finished.set()


def teller(**files):
    notifier = notify.Notifier(SyncName(), NotifySettings(**files))

    async def tell(reports):
        for result in passes(*reports):
            notifier.tell(result.report, result.summary.started_at)
            await notifier.close(60)

    return lambda *reports: asyncio.run(tell(reports))


def record(cluster, *reports, between=lambda: None):
    async def run():
        events = Events(name := SyncName(cluster.name, cluster.name))
        async with connect(load_config(cluster.kubeconfig)) as client, sole_writer(client, name, 10):
            for result in passes(*reports):
                await events.changed(client, result.report)
                await events.judged(client, result.report)
                between()

    asyncio.run(run())
    return cluster.request("GET", cluster.path("events"))["items"]


@pytest.mark.parametrize("log_format", ["fmt", "json"])
def test_a_record_is_one_printable_line(logged, capsys, log_format):
    log._log.start(log_format, verbose=False, repeat_seconds=0)
    log.problem(ODD, InputError(ODD, file=ODD + "\udcff", details=[ODD, ODD], hint=ODD))
    line = capsys.readouterr().err
    assert line[:-1].isprintable()
    assert line.count("<!channel>") == 6


def test_passes_are_logged_without_repeating(logged):
    lines = []
    for result in passes(synced(1000), synced(), failed(ODD), failed(ODD), failed(*map(str, range(1000)))):
        log.passed(result)
        lines.append(logged())
    assert list(map(len, lines)) == [102, 1, 2, 1, 22]
    assert (lines[0][0]["object"], lines[0][-2]["count"], lines[0][-1]["created"]) == (
        "Secret/shop/s0",
        900,
        1000,
    )
    assert {"file": ODD, "code": "no-key", "hint": "add one"}.items() <= lines[2][0].items()
    for message in "aab":
        log.problem("cannot lead", InputError(message))
    assert [each["message"] for each in logged()] == ["a", "b"]


def test_no_message_of_an_exception_is_printed():
    program = """
import asyncio, logging, threading, types, warnings
from keyhaul.agent import log
log.configure(types.SimpleNamespace(log_format="json", verbose=False))
def fail(*_): raise ValueError("swordfish")
type("Doomed", (), {"__del__": fail})()
thread = threading.Thread(target=fail); thread.start(); thread.join()
async def forgotten(): fail()
async def main(): asyncio.create_task(forgotten()); await asyncio.sleep(0)
asyncio.run(main())
logging.getLogger("library").warning("swordfish")
warnings.warn("swordfish")
fail()
"""
    output = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    ).stderr
    assert "swordfish" not in output
    assert [json.loads(line).get("code") for line in output.splitlines()] == [*["bug"] * 3, None, None, "bug"]


def test_events_tell_of_changes_failure_and_recovery(cluster):
    many = failed(*(f"{'é' * 900}{number}" for number in range(1000)))
    events = record(cluster, synced(1000), synced(), many, many, many, failed(ODD), synced(), synced())
    assert sorted((each["reason"], each["count"]) for each in events) == [
        ("Changed", 1),
        ("Failed", 1),
        ("Failed", 3),
        ("Recovered", 1),
    ]
    assert max(len(each["message"].encode()) for each in events) <= 1024
    assert "Recovered at abc" in cluster.kubectl("events", "--for", f"lease/keyhaul-{cluster.name}")


def test_an_expired_event_is_made_anew(cluster):
    seen = []

    def expire():
        seen.extend(cluster.names("events"))
        cluster.request("DELETE", cluster.path("events"))

    record(cluster, failed("a"), failed("a"), between=expire)
    assert len(set(seen)) == 2


def test_a_role_without_events_gives_one_warning(cluster, relay, logged):
    relay.intercept = lambda request: "/events" in request.path and refusal(403, "Forbidden")
    assert record(cluster, synced(1), failed("a"), synced()) == []
    assert [each["level"] for each in logged()] == ["warning"]


def test_the_webhook_hears_of_each_failure_once(hook):
    teller(webhook=hook.file)(synced(1), failed("a"), failed("a"), failed("b"), synced(), synced())
    assert [body["event"] for _, body in hook.posts] == ["failed", "failed", "recovered"]
    path, body = hook.posts[1]
    assert (path, body["revision"], body["errorCount"], body["errors"][0]["file"]) == (
        "/T0KEN",
        "abc",
        1,
        "b",
    )


def test_slack_gets_text_within_its_limits(hook):
    teller(slack=hook.file)(failed(ODD, *("&" * 2000 + str(number) for number in range(1000))))
    texts = [block["text"] for block in hook.posts[0][1]["blocks"]]
    assert "&lt;!channel&gt;" in texts[1]["text"]
    assert "<" not in json.dumps(hook.posts)
    assert all(each["type"] == "plain_text" and len(each["text"]) <= 3000 for each in texts)


@pytest.mark.parametrize(
    "trouble", [500, 307, None, "ftp://127.0.0.1/T0KEN", "http://[T0KEN", "gone", "pipe"]
)
def test_what_was_not_delivered_is_tried_again(hook, logged, monkeypatch, trouble):
    tell = teller(webhook=hook.file)
    if isinstance(trouble, str):
        hook.file.unlink()
        if trouble == "pipe":
            os.mkfifo(hook.file)
        elif trouble != "gone":
            hook.file.write_text(trouble)
    else:
        hook.status = trouble
    with monkeypatch.context() as patch:
        patch.setattr(notify, "DEADLINE_SECONDS", 10 if trouble else 0.2)
        patch.setattr(outbox, "PAUSES", ())
        tell(failed("a"))
    (line,) = logged()
    assert "T0KEN" not in json.dumps(line)
    assert "/elsewhere" not in dict(hook.posts)
    hook.status = 200
    hook.file.unlink(missing_ok=True)
    hook.file.write_text(f"{hook.url}/rotated")
    tell(synced(), synced())
    assert [body["event"] for path, body in hook.posts if path == "/rotated"] == ["failed", "recovered"]


def test_a_recovery_on_its_way_outlasts_the_turn(hook):
    async def run():
        notifier = notify.Notifier(SyncName(), NotifySettings(webhook=hook.file))
        for report in (failed("a"), synced()):
            notifier.tell(report, "")
        notifier.forget()
        await notifier.close(60)

    asyncio.run(run())
    assert [body["event"] for _, body in hook.posts] == ["failed", "recovered"]


def test_the_proxy_variables_hold(hook, monkeypatch):
    monkeypatch.setenv("http_proxy", hook.url)
    monkeypatch.setenv("no_proxy", "other.invalid")
    hook.file.write_text("http://hooks.invalid/T0KEN")
    teller(webhook=hook.file)(failed("a"))
    assert hook.posts[0][0] == "http://hooks.invalid/T0KEN"


def test_an_event_whose_answer_was_lost_is_no_error(cluster, relay):
    answers = iter([refusal(503, "ServiceUnavailable")])

    def lose_answer(request):
        if request.method == "POST" and "/events" in request.path and (answer := next(answers, None)):
            relay.forward(request)
            return answer
        return None

    relay.intercept = lose_answer
    assert [each["reason"] for each in record(cluster, failed("a"))] == ["Failed"]
