"""What each service is sent, against a stand-in; how Receivers judge a request; and the warnings."""

import asyncio
import base64
import hashlib
import hmac
import io
import json
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs

import pytest
import yaml

from keyhaul.agent.alerts.directory import Declared
from keyhaul.agent.alerts.gathering import flux_id
from keyhaul.agent.alerts.news import Event
from keyhaul.agent.alerts.receivers import Hook
from keyhaul.agent.alerts.wordings import in_flux_words
from keyhaul.agent.senders import chat, git_hosts, outbox
from keyhaul.agent.senders.delivery import SENDERS, deliver
from keyhaul.agent.senders.message import Destination, Message, Subscriber
from keyhaul.dialects.flux.notifications import PROVIDER_TYPES, read
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import dig
from tests.support.cluster import until
from tests.support.command import keyhaul
from tests.support.inbox import alert, every, provider, receiver, running_inbox
from tests.support.tenants import controllers, named
from tests.support.tools import call

TEXT, COMMIT = "<!channel> @everyone [a](b) *c* ```", "a" * 40
MESSAGE = Message(
    kind="Kustomization",
    namespace="shop",
    name="apps",
    key="uid",
    state="failure",
    reason="HealthCheckFailed",
    text=TEXT,
    time="2026-01-02T03:04:05Z",
    reporter="kustomize-controller",
    subscriber=Subscriber("flux-system", "all", "alert"),
    system="Flux",
    fields={"summary": "prod", "app-version": "2"},
    document={"message": TEXT},
    commit=COMMIT,
    status_name="kustomization/apps/0c9c2e41",
    pull_request=7,
    comment_key="key",
)
BEARER = ("Authorization", "Bearer T0KEN")
ESCAPED = "\\<!channel\\> @\u200beveryone \\[a\\](b) \\*c\\* \\`\\`\\`"
PLAIN = f"🚨 kustomization/apps.shop\n{TEXT}\nsummary: prod\napp-version: 2"
STATUS = {"state": "failure", "context": MESSAGE.status_name, "description": "health check failed"}


@pytest.fixture(scope="module")
def server():
    with running_inbox() as found:
        yield found


@pytest.fixture
def inbox(server):
    server.requests.clear()
    server.answer, server.headers = lambda _: (200, {}), {}
    return server


def send(inbox, kind, message=MESSAGE, **more):
    to = {"address": f"{inbox.url}/o/r", "token": "T0KEN", "channel": "c/d", **more}
    asyncio.run(deliver(Destination(type=kind, **to), message))
    return inbox.requests[-1] if inbox.requests else None


def test_every_type_that_is_accepted_has_a_sender():
    assert sorted(SENDERS) == sorted(PROVIDER_TYPES)


@pytest.mark.parametrize(
    ("kind", "path", "header", "at", "expected"),
    [
        ("generic", "/o/r", ("Gotk-Component", "kustomize-controller"), "message", TEXT),
        ("alertmanager", "/o/r", BEARER, "0.labels.alertname", "FluxKustomizationHealthcheckfailed"),
        ("alertmanager", "/o/r", BEARER, "0.labels.app_version", "2"),
        ("alertmanager", "/o/r", BEARER, "0.annotations", {"message": TEXT, "summary": "prod"}),
        ("grafana", "/o/r", BEARER, "tags.2", "summary: prod"),
        ("datadog", "/api/v1/events", ("DD-API-KEY", "T0KEN"), "alert_type", "error"),
        ("pagerduty", "/v2/enqueue", None, "payload.summary", "health check failed: kustomization/apps"),
        ("opsgenie", "/o/r", ("Authorization", "GenieKey T0KEN"), "message", "Kustomization/apps"),
        ("incident.io", "/o/r", BEARER, "status", "firing"),
        ("github", f"/api/v3/repos/o/r/statuses/{COMMIT}", BEARER, "", STATUS),
        ("githubdispatch", "/api/v3/repos/o/r/dispatches", BEARER, "event_type", "Kustomization/apps.shop"),
        (
            "gitlab",
            f"/api/v4/projects/o%2Fr/statuses/{COMMIT}",
            ("Private-Token", "T0KEN"),
            "state",
            "failed",
        ),
        ("slack", "/o/r", BEARER, "attachments.0.text", "&lt;!channel&gt; @\u200beveryone [a](b) *c* ```"),
        ("slack", "/o/r", BEARER, "attachments.0.mrkdwn_in", []),
        ("discord", "/o/r/slack", None, "attachments.0.text", ESCAPED),
        ("rocket", "/o/r", None, "attachments.0.text", ESCAPED),
        ("msteams", "/o/r", None, "attachments.0.content.body.1.inlines.0.text", TEXT),
        ("googlechat", "/o/r", None, "cards.0.sections.0.widgets.1.keyValue.content", "prod"),
        ("webex", "/o/r", BEARER, "", {"roomId": "c/d", "text": PLAIN}),
        ("lark", "/o/r", None, "card.elements.0.text.tag", "plain_text"),
    ],
)
def test_each_service_gets_its_own_form(inbox, kind, path, header, at, expected):
    got = send(inbox, kind)
    value = got.json
    for step in filter(None, at.split(".")):
        value = value[int(step) if step.isdigit() else step]
    assert (got.method, got.path, value) == ("POST", path, expected)
    assert got.headers[header[0]] == header[1] if header else "Authorization" not in got.headers


def test_matrix_zulip_and_telegram_make_no_mention(inbox, monkeypatch):
    got = send(inbox, "matrix", channel="!r:h", address=inbox.url)
    assert got.path.startswith("/_matrix/client/v3/rooms/!r:h/send/m.room.message/")
    assert (got.method, got.json["m.mentions"]) == ("PUT", {})
    form = parse_qs(send(inbox, "zulip", username="u", password="p").body.decode())
    assert (form["topic"], form["content"]) == (["d"], [f"````text\n{PLAIN}\n````"])
    monkeypatch.setattr(chat, "_TELEGRAM", inbox.url)
    got = send(inbox, "telegram", channel="-1:5")
    assert got.path == "/botT0KEN/sendMessage"
    assert got.json == {"chat_id": "-1", "message_thread_id": "5", "text": PLAIN.replace("@", "@\u200b")}


def fields_of(data):
    """Of a protobuf message, by number."""
    stream, found = io.BytesIO(data), {}

    def varint():
        (byte,) = stream.read(1)
        return byte if byte < 0x80 else byte - 0x80 + (varint() << 7)

    while stream.tell() < len(data):
        number, form = divmod(varint(), 8)
        found.setdefault(number, []).append(
            varint() if form == 0 else stream.read(8 if form == 1 else varint())
        )
    return found


def test_otel_gets_a_span(inbox):
    got = send(inbox, "otel", address=inbox.url)
    assert (got.path, got.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
    span = fields_of(got.body)
    for number in (1, 2, 2):
        span = fields_of(*span[number])
    assert (span[1], span[5]) == (
        [hashlib.sha256(b"alert:unknown").digest()[:16]],
        [b"Kustomization: shop/apps"],
    )
    assert int.from_bytes(*span[7], "little") == 1767323045 * 10**9
    assert fields_of(span[9][1]) == {1: [b"object.kind"], 2: [b"\n\rKustomization"]}
    assert fields_of(*span[15]) == {2: [TEXT.encode()], 3: [2]}


def test_a_success_resolves_the_incident(inbox):
    send(inbox, "pagerduty", replace(MESSAGE, state="success"))
    assert inbox.at("/v2/enqueue") == [{"routing_key": "c/d", "dedup_key": "uid", "event_action": "resolve"}]


@pytest.mark.parametrize(
    ("kind", "method", "path"),
    [
        ("githubpullrequestcomment", "PATCH", "/api/v3/repos/o/r/issues/comments/2"),
        ("gitlabmergerequestcomment", "PUT", "/api/v4/projects/o%2Fr/merge_requests/7/notes/2"),
    ],
)
def test_a_comment_is_replaced(inbox, kind, method, path):
    inbox.answer = lambda _: (200, [{"id": 1, "body": "> <!-- key -->"}, {"id": 2, "body": "<!-- key -->"}])
    got = send(inbox, kind)
    assert (got.method, got.path) == (method, path)


@pytest.mark.parametrize(
    ("address", "api"),
    [
        ("https://github.com/o/r.git", "https://api.github.com"),
        ("ssh://git@github.com/o/r", "https://api.github.com"),
        ("git@git.example:o/r.git", "https://git.example/api/v3"),
    ],
)
def test_githubs_api_is_found_from_any_address(address, api):
    (request,) = SENDERS["github"](Destination(type="github", address=address, token="t"), MESSAGE)
    assert request.url == f"{api}/repos/o/r/statuses/{COMMIT}"


def basic(pair):
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


def test_bitbucket_and_azure_devops_get_statuses(inbox, monkeypatch):
    monkeypatch.setattr(git_hosts, "_BITBUCKET", inbox.url)
    got = send(inbox, "bitbucket", token="u:p")
    assert got.path == f"/repositories/o/r/commit/{COMMIT}/statuses/build"
    assert (got.headers["Authorization"], got.json["state"]) == (basic("u:p"), "FAILED")
    assert got.json["key"] == hashlib.sha1(MESSAGE.status_name.encode()).hexdigest()

    success = replace(MESSAGE, state="success")
    got = send(inbox, "bitbucketserver", success, address=f"{inbox.url}/git/scm/P/r.git")
    assert got.path == f"/git/rest/api/latest/projects/P/repos/r/commits/{COMMIT}/builds"
    assert (got.headers["Authorization"], got.json["state"]) == ("Bearer T0KEN", "SUCCESSFUL")

    got = send(inbox, "azuredevops", address=f"{inbox.url}/o/My%20Shop/_git/r")
    assert got.path == f"/o/My%20Shop/_apis/git/repositories/r/commits/{COMMIT}/statuses?api-version=6.0"
    assert (got.headers["Authorization"], got.json["state"]) == (basic("keyhaul:T0KEN"), "error")
    assert got.json["context"] == {"genre": "fluxcd:prod", "name": MESSAGE.status_name}

    for kind in ("bitbucket", "bitbucketserver", "azuredevops"):
        with pytest.raises(InputError, match="must"):
            send(inbox, kind)


@pytest.mark.parametrize(
    ("kind", "status", "headers", "is_retried"),
    [
        ("github", 403, {"x-ratelimit-remaining": "0"}, True),
        ("github", 403, {"x-ratelimit-remaining": "7"}, False),
        ("gitlab", 409, {}, True),
        ("generic", 409, {}, False),
    ],
)
def test_a_git_hosts_limits_are_waited_out(inbox, kind, status, headers, is_retried):
    inbox.answer, inbox.headers = lambda _: (status, {}), headers
    with pytest.raises(KeyhaulError) as caught:
        send(inbox, kind)
    assert caught.value.temporary is is_retried


def test_a_dispatch_fits_githubs_limit(inbox):
    assert len(send(inbox, "githubdispatch", replace(MESSAGE, name="a" * 99)).json["event_type"]) == 100


@pytest.mark.parametrize(
    ("kind", "reason", "text", "is_told"),
    [
        ("GitRepository", "GitOperationFailed", "fatal: Could not resolve host: github.com", False),
        ("GitRepository", "GitOperationFailed", "ssh: Could not resolve hostname github.com: again", False),
        ("GitRepository", "GitOperationFailed", "fatal: Could not resolve host: git.example", True),
        ("GitRepository", "GitOperationFailed", "git did not finish within 60 s and was stopped", False),
        ("GitRepository", "GitOperationFailed", "fatal: Authentication failed", True),
        ("HelmRepository", "Failed", "cannot fetch https://github.com/a: Name or service not known", False),
        ("HelmRelease", "ArtifactFailed", "cannot fetch https://a.example: Network is unreachable", False),
        ("HelmRelease", "UpgradeFailed", "timed out waiting for the condition", True),
        ("Kustomization", "DependencyNotReady", "Dependencies do not meet ready condition, retrying", False),
    ],
)
def test_patterns_for_flux_words_still_match(kind, reason, text, is_told):
    patterns = [r"error.*lookup github\.com", "dial.*tcp.*timeout", "dial.*tcp.*unreachable", r"in \d+s$"]
    spec = read(yaml.safe_load(alert("a", every(kind), exclusionList=patterns)))[0]
    event = Event(flux_id(kind, "n", "a"), None, reason, text, is_error=reason != "DependencyNotReady")
    assert spec.lets_through(text, *in_flux_words(event)) is is_told


def test_a_proxy_is_used(inbox):
    got = send(inbox, "generic", address="http://127.0.0.1:1/a", proxy=inbox.url)
    assert got.path == "http://127.0.0.1:1/a"


@pytest.mark.parametrize(
    ("answer", "more", "said"),
    [
        ((302, {}), {}, "answered 302"),
        ((200, {"ok": False, "error": "T0KEN"}), {}, "refused"),
        (None, {"address": "ftp://127.0.0.1/T0KEN"}, "not an http"),
        (None, {"address": "http://[T0KEN"}, "malformed"),
        (None, {"token": "T0KEN\nX: y"}, "malformed"),
    ],
)
def test_a_failure_quotes_nothing(inbox, answer, more, said):
    inbox.answer = lambda _: answer
    with pytest.raises(KeyhaulError, match=said) as caught:
        send(inbox, "slack", **more)
    assert "T0KEN" not in str(caught.value)
    assert len(inbox.requests) == bool(answer)


def test_the_outbox_retries_keeps_order_and_is_bounded(inbox, monkeypatch):
    monkeypatch.setattr(outbox, "PAUSES", (0, 0))
    monkeypatch.setattr(outbox, "QUEUE_LENGTH", 3)
    statuses, results = [503, 200, 400, 429, 500, 500], []
    inbox.answer = lambda _: (statuses.pop(0), {})

    def letter(path, number):
        async def make():
            to = Destination(type="generic", address=inbox.url + path, seconds=600)
            return to, replace(MESSAGE, document={"n": number})

        return make

    async def run():
        box = outbox.Outbox(lambda _, result, __: results.append(result))
        box.post("slow", letter("/hangs", 0))
        for number in range(4):
            box.post("quick", letter("/quick", number))
        await until(lambda: len(results) == 7)
        await box.close(0)

    asyncio.run(run())
    assert [each["n"] for each in inbox.at("/quick")] == [1, 1, 2, 3, 3, 3]
    assert results == ["dropped", "retried", "sent", "failed", "retried", "retried", "failed"]


def hook(kind, **spec):
    body = yaml.safe_load(receiver("r", kind, named("a"), **spec))
    target = {"kind": "GitRepository", "metadata": {"name": "a", "namespace": "n"}}
    same = {"namespace": "n", "file": "f", "line": 1, "units": ()}
    declared = Declared(body=body, shown=body, targets=((0, target),), **same)
    return Hook(declared, declared.spec, b"t", is_usable=True)


def signed(algorithm):
    return f"{algorithm}={hmac.digest(b't', b'{}', algorithm).hex()}"


@pytest.mark.parametrize(
    ("kind", "header", "proof"),
    [
        ("github", "X-Hub-Signature-256", signed("sha256")),
        ("github", "X-Hub-Signature", signed("sha1")),
        ("bitbucket", "X-Hub-Signature", signed("sha256")),
        ("generic-hmac", "X-Signature", signed("sha512")),
        ("nexus", "X-Nexus-Webhook-Signature", signed("sha1").removeprefix("sha1=")),
        ("gitlab", "X-Gitlab-Token", "t"),
        ("harbor", "Authorization", "t"),
    ],
)
def test_a_receiver_wants_its_types_proof(kind, header, proof):
    attempts = ({header: proof}, {header: proof + "0"}, {header: signed("md5")}, {})
    assert [hook(kind).is_proven(each, b"{}") for each in attempts] == [True, False, False, False]


def test_a_receiver_heeds_events_and_payloads():
    pushes = hook("gitlab", events=["push hook"])
    assert [pushes.wants({"X-Gitlab-Event": each}) for each in ("Push Hook", "Note Hook")] == [True, False]
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    filtered = hook("github", resourceFilter="req.ref == 'main'")
    assert [
        len(filtered.targets(form, f'payload={{"ref":"{each}"}}'.encode())) for each in ("main", "x")
    ] == [1, 0]
    for kind, body in (("quay", b"nonsense"), ("cdevents", b"{}")):
        with pytest.raises(InputError, match="the payload is not"):
            hook(kind).targets({}, body)


def test_check_warns_of_what_cannot_work(repo):
    units, address = every("Kustomization"), {"address": "http://127.0.0.1:1"}
    broken = {
        "type": provider("type", "nats", **address),
        "expression": provider("expression", "github", commitStatusExpr="event.", **address),
        "pattern": provider("pattern", **address) + alert("pattern", units, exclusionList=["(?=a)"]),
        "misspelt": provider("misspelt", **address) + alert("misspelt", every("Kustomisation")),
        "orphan": alert("orphan", units),
        "shape": alert("shape", "Kustomization"),
        "locked": provider("locked", **address) + alert("locked", every("Kustomization", namespace="other")),
        "oidc": receiver("oidc", "generic-oidc", named("a")),
        "wildcard": receiver("wildcard", "github", every("GitRepository")),
    }
    sound = provider("good", **address) + alert("good", units) + receiver("good", "github", named("a"))
    sound += controllers("--no-cross-namespace-refs=true")
    repo.write({f"{name}.yaml": text for name, text in (broken | {"sound": sound}).items()})
    result = keyhaul("check", repo.path, "--no-keys", "-o", "json")
    assert result.status == 0, result.out
    found = [(each["file"], each["code"]) for each in result.json["findings"]]
    assert sorted(found) == sorted((f"{name}.yaml", "not-honoured") for name in broken)


def test_the_chart_gives_flux_routes_their_service():
    values = {
        "image": {"repository": "a"},
        "git": {"url": "b"},
        "receivers": {"aliasNamespace": "flux-system"},
    }
    chart = Path(__file__).parents[2] / "deploy/chart"
    text = call(
        "helm", "template", "keyhaul", chart, "-n", "keyhaul", "-f", "-", stdin=json.dumps(values).encode()
    )
    objects = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}
    assert (
        objects["Service", "webhook-receiver"]["spec"]["externalName"] == "keyhaul.keyhaul.svc.cluster.local"
    )
    assert {"name": "http", "port": 80, "targetPort": "webhooks"} in objects["Service", "keyhaul"]["spec"][
        "ports"
    ]
    (container,) = dig(objects["Deployment", "keyhaul"], "spec", "template", "spec", "containers")
    assert "--listen-webhooks=:3032" in container["args"]
    assert {"name": "webhooks", "containerPort": 3032} in container["ports"]
