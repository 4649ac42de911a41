"""Argo CD's notification subscriptions: through a running agent, and each service's requests."""

import asyncio
import json
import socketserver
from urllib.parse import parse_qsl

import pytest

from keyhaul.agent.alerts.subscriptions import services
from keyhaul.agent.alerts.subscriptions.application import Status
from keyhaul.agent.alerts.subscriptions.ledger import Operation
from keyhaul.agent.alerts.subscriptions.notices import Notice
from keyhaul.dialects.argo.notifications.config import Config, Subscription
from keyhaul.errors import KeyhaulError
from tests.support.agent import brisk_agent
from tests.support.argo import app_project, application, argo_settings
from tests.support.inbox import running_inbox
from tests.support.keys import SECRET_DATA
from tests.support.manifests import config_map, manifest, secret
from tests.support.relay import running

ON = "notifications.argoproj.io/subscribe."
POLLING = ("--path=root", "--git-poll-interval=1s", "--sync-interval=1h")
REVISION = "app.status.operationState?.syncResult?.revision"
FACTS = {
    "app": "{{.app.metadata.name}}",
    "phase": "{{.app.status.operationState.phase}}",
    "revision": "{{.app.status.operationState.syncResult.revision}}",
    "why": "{{range .app.status.conditions}}{{.message}}{{end}}",
    "note": "{{.app.metadata.annotations.note}}",
    "site": "{{.context.site}}",
}


@pytest.fixture
def inbox():
    with running_inbox() as server:
        yield server


def settings(inbox):
    data = {
        "context": "site: prod",
        "service.webhook.hook": f"{{url: '{inbox.url}', headers: [{{name: X-Key, value: $key $live}}]}}",
        "service.webhook.stuck": f"url: {inbox.url}/refuses/T0KEN",
        "subscriptions": "- {recipients: [hook], triggers: [gone], selector: team=a}",
    }
    succeeded = "app.status.operationState.phase == 'Succeeded'"
    for name, condition in {
        "step": [
            {"when": f"app.status.operationState.phase == '{each}'"}
            for each in ("Running", "Succeeded", "Failed")
        ],
        "deployed": [{"when": f"{succeeded} and app.status.health.status == 'Healthy'", "oncePer": REVISION}],
        "degraded": [{"when": "app.status.health.status == 'Degraded'"}],
        "unknown": [{"when": "app.status.sync.status == 'Unknown'"}],
        "gone": [{"when": "app.metadata.deletionTimestamp != nil"}],
    }.items():
        data[f"trigger.{name}"] = json.dumps([each | {"send": [name]} for each in condition])
        body = json.dumps(FACTS)
        if name == "deployed":
            body = body.replace(
                FACTS["why"], "{{(call .repo.GetCommitMetadata .app.status.sync.revision).Author}}"
            )
        data[f"template.{name}"] = json.dumps(
            {"webhook": {"hook": {"method": "POST", "path": name, "body": body}}}
        )
    return data


def deployment():
    labels = {"app": "web"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "web"}]}}
    return manifest(
        "apps/v1", "Deployment", "web", spec={"selector": {"matchLabels": labels}, "template": pod}
    )


def test_subscribers_hear_of_each_sync_once_and_of_no_secret(repo, cluster, age_key, inbox):
    home = {"namespace": cluster.name}

    def app(name, *subscriptions, **metadata):
        metadata["annotations"] = {ON + each: "" for each in subscriptions} | {"note": "canary-note"}
        text = application(
            name,
            {"repoURL": f"file://{repo.path}", "path": name},
            home | metadata,
            project="team",
            destination={"name": "in-cluster", **home},
            syncPolicy={"automated": {"prune": True}},
        )
        return age_key.encrypt(text, "a.yaml", "--encrypted-regex", "^note$")

    def roll_out(**status):
        patch = json.dumps(
            {"status": {"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, **status}}
        )
        cluster.kubectl("patch", "deployment", "web", "--subresource=status", "--type=merge", "-p", patch)

    def steps():
        return [(each["phase"], each["revision"]) for each in inbox.at("/step")]

    def warnings():
        return [each["message"] for each in agent.status()["warnings"] if each["code"] == "notification"]

    inbox.answer = lambda request: (403 if "refuses" in request.path else 200, {})
    cluster.kubectl(
        "create", "secret", "generic", "argocd-notifications-secret", "--from-literal=live=canary-live"
    )
    in_git = secret("argocd-notifications-secret", key="canary-git")
    project = app_project(
        metadata=home | {"annotations": {ON + "unknown.hook": ""}}, destinations=[{"server": "*", **home}]
    )
    first = repo.write(
        {
            "root/argo.yaml": argo_settings(settings(inbox), "argocd-notifications-cm", cluster.name)
            + project,
            "root/secret.yaml": age_key.encrypt(in_git, "a.yaml", *SECRET_DATA),
            "root/web.yaml": app("web", "step.hook", "deployed.hook", "degraded.hook"),
            "root/side.yaml": app("side", "step.stuck", "step.none", labels={"team": "a"}),
            "web/a.yaml": config_map("a") + deployment(),
            "side/a.yaml": config_map("side"),
        }
    ).commit()
    options = (*POLLING, "--keys", age_key.file)
    with brisk_agent(cluster, repo, *options) as agent:
        agent.synced(first)
        agent.until(lambda: len(steps()) == 2 and len(warnings()) == 2)
        assert steps() == [("Running", first), ("Succeeded", first)]
        assert sorted(warnings()) == [
            "the subscription of none to step is not delivered: argocd-notifications-cm has no such service",
            "the subscription of stuck to step is not delivered: the server answered 403",
        ]
        assert not inbox.at("/deployed")
        roll_out(readyReplicas=1, availableReplicas=1)
        (deployed,) = agent.until(lambda: inbox.at("/deployed"))
        assert (deployed["app"], deployed["site"]) == ("web", "prod")
        assert deployed["why"] == repo.git("log", "-1", "--format=%an <%ae>").strip()
        assert {each.headers["X-Key"] for each in inbox.requests if each.json} == {"canary-git canary-live"}
        shown = "".join(agent.output) + json.dumps([agent.status(), [each.json for each in inbox.requests]])
        assert "canary" not in shown
        assert "T0KEN" not in shown

    inbox.requests.clear()
    with brisk_agent(cluster, repo, *options) as agent:
        agent.synced(first)
        agent.synced(repo.write({"side/a.yaml": config_map("side") + config_map("more")}).commit())
        agent.until(lambda: len(warnings()) == 2)
        (repo.path / "root/side.yaml").unlink()
        agent.synced(repo.commit())
        assert [each["app"] for each in agent.until(lambda: inbox.at("/gone"))] == ["side"]
        assert not steps()
        assert not inbox.at("/deployed")

        roll_out(
            conditions=[{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]
        )
        refused = manifest("v1", "ConfigMap", "a", data={'"not a key"': "a"})
        bad = repo.write({"web/a.yaml": refused + deployment()}).commit()
        agent.until(lambda: len(steps()) == 2 and inbox.at("/degraded"))
        assert steps() == [("Running", bad), ("Failed", bad)]
        assert "web/a.yaml" in inbox.at("/step")[1]["why"]
        repo.write({"web/a.yaml": "kind: [\n"}).commit()
        (unknown,) = agent.until(lambda: inbox.at("/unknown"))
        assert "web/a.yaml" in unknown["why"]


FAILURE = 'no "key" <!channel> @all [a](b)\nat all'
WHY = "{{.app.status.operationState.message}}"


def send(kind, options, part, recipient="room", threads=None):
    """Of a sync that has failed."""
    template = {"message": WHY, kind: {kind: part} if kind == "webhook" else part}
    data = {
        f"service.{kind}": json.dumps(options),
        "trigger.t": "- send: [m]",
        "template.m": json.dumps(template),
    }
    wanted, revisions = Subscription("t", kind, recipient), ("c0ffee", "c0ffee")
    route = Config(data).route(wanted)
    status = Status("OutOfSync", revisions, "Healthy", "", Operation("Failed", revisions, ""), FAILURE)
    body = {"metadata": {"name": "web"}, "spec": {"source": {"repoURL": "git@git.invalid:team/shop.git"}}}
    notice = Notice("web", "", wanted, route, ["m"], body, status, "", {"context": {}})
    letter = services.Letter(route.service, recipient, *notice.filled(), {} if threads is None else threads)
    asyncio.run(services.SERVICES[kind](letter))


def test_slack_gets_threads_and_no_mention(inbox):
    inbox.answer, threads = lambda _: (200, {"ok": True, "ts": "1.5", "channel": "C1"}), {}
    part = {
        "attachments": f'[{{"text": "{WHY}"}}]',
        "groupingKey": "{{.app.metadata.name}}",
        "deliveryPolicy": "PostAndUpdate",
    }
    for _ in range(2):
        send("slack", {"token": "t", "apiURL": inbox.url, "icon": ":a:"}, part, threads=threads)
    assert [each.path for each in inbox.requests] == ["/chat.postMessage"] * 2 + ["/chat.update"]
    first, reply, update = (dict(parse_qsl(each.body.decode())) for each in inbox.requests)
    text = 'no "key" &lt;!channel&gt; @\u200ball [a](b)\nat all'
    assert json.loads(first.pop("attachments")) == [{"text": text}]
    assert first == {"token": "t", "channel": "room", "text": text, "icon_emoji": ":a:"}
    assert (reply["thread_ts"], update["ts"], update["channel"]) == ("1.5", "1.5", "C1")
    inbox.answer = lambda _: (200, {"ok": False})
    with pytest.raises(KeyhaulError, match="refused"):
        send("slack", {"token": "t", "apiURL": inbox.url}, {})


MARKDOWN = 'no "key" \\<!channel\\> @\u200ball \\[a\\](b)\nat all'
FACT = {"facts": '[{"name": "a", "value": "{{.app.metadata.name}}"}]'}
REQUESTS = [
    (
        "mattermost",
        {"apiURL": "URL", "token": "t"},
        {},
        "/api/v4/posts",
        {"channel_id": "room", "message": MARKDOWN},
    ),
    ("webex", {"apiUrl": "URL", "token": "t"}, {}, "/v1/messages", {"roomId": "room", "markdown": MARKDOWN}),
    (
        "grafana",
        {"apiUrl": "URL/api", "apiKey": "t"},
        {},
        "/api/annotations",
        {"tags": ["room"], "text": FAILURE},
    ),
    (
        "teams",
        {"recipientUrls": {"room": "URL/a"}},
        FACT,
        "/a",
        {"sections": [{"facts": [{"name": "a", "value": "web"}]}]},
    ),
    ("teams-workflows", {"recipientUrls": {"room": "URL/a"}}, FACT, "/a", {"type": "message"}),
    (
        "googlechat",
        {"webhooks": {"room": "URL/a"}},
        {"cards": "- header: {title: {{.app.metadata.name}}}"},
        "/a",
        {"cards": [{"header": {"title": "web"}}]},
    ),
    ("telegram", {"token": "1:t"}, {}, "/bot1:t/sendMessage", {"chat_id": "@room", "parse_mode": "Markdown"}),
    (
        "opsgenie",
        {"apiUrl": "URL", "apiKeys": {"room": "t"}},
        {"tags": [WHY]},
        "/v2/alerts",
        {"tags": [FAILURE]},
    ),
    (
        "pagerdutyv2",
        {"serviceKeys": {"room": "t"}},
        {"summary": WHY},
        "/",
        {"routing_key": "t", "payload": {"summary": FAILURE}},
    ),
    (
        "alertmanager",
        {"targets": ["HOST"]},
        {"labels": {"a": "b"}},
        "/api/v2/alerts",
        {"labels": {"alertname": "m", "a": "b"}, "generatorURL": "https://git.invalid/team/shop.git"},
    ),
]


@pytest.mark.parametrize(
    ("kind", "options", "part", "path", "fields"), REQUESTS, ids=[each[0] for each in REQUESTS]
)
def test_a_service_gets_its_request(inbox, monkeypatch, kind, options, part, path, fields):
    monkeypatch.setattr(services, "_TELEGRAM", inbox.url)
    monkeypatch.setattr(services, "_PAGERDUTY", inbox.url)
    written = (
        json.dumps(options).replace('"URL', f'"{inbox.url}').replace("HOST", inbox.url.partition("//")[2])
    )
    send(kind, json.loads(written), part)
    (got,) = inbox.at(path)
    got = got[0] if kind == "alertmanager" else got
    assert {key: got[key] for key in fields} == fields


def test_a_webhook_keeps_its_credential_below_its_url(inbox):
    with pytest.raises(KeyhaulError, match="leaves the service's url"):
        send("webhook", {"url": f"{inbox.url}/a"}, {"path": "{{print `b/%2e%2e/..`}}"})
    assert not inbox.requests


def test_github_gets_a_status_a_deployment_and_one_comment(inbox):
    from cryptography.hazmat.primitives.asymmetric import rsa

    from tests.support.stand_in import private_pem

    answers = {
        "access_tokens": {"token": "minted", "expires_at": "2999-01-01T00:00:00Z"},
        "deployments": {"id": 3},
        "pulls": [{"number": 4}],
        "comments?per_page=100": [{"id": 5, "body": "old\n<!-- argocd-notifications tag -->"}],
    }
    inbox.answer = lambda request: (201, answers.get(request.path.rpartition("/")[2], []))
    key = private_pem(rsa.generate_private_key(65537, 2048)).decode()
    part = {
        "status": {"state": "failure", "label": "cd/{{.app.metadata.name}}"},
        "deployment": {"state": "failure", "environment": "prod"},
        "pullRequestComment": {"content": "new", "commentTag": "tag"},
    }
    send(
        "github",
        {"appID": 1, "installationID": 2, "privateKey": key, "enterpriseBaseURL": f"{inbox.url}/api/v3"},
        part,
    )
    _, *calls = inbox.requests
    writes = {each.path.removeprefix("/api/v3/repos/team/shop/"): each.json for each in calls if each.json}
    assert list(writes) == ["statuses/c0ffee", "deployments", "deployments/3/statuses", "issues/comments/5"]
    assert (writes["statuses/c0ffee"]["state"], writes["statuses/c0ffee"]["context"]) == ("failure", "cd/web")
    assert {each.headers["Authorization"] for each in calls} == {"Bearer minted"}


class _MailHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        is_in_data = False
        for line in self.rfile:
            self.server.lines.append(line.decode().strip())
            if not is_in_data or line == b".\r\n":
                is_in_data = line.lower() == b"data\r\n"
                self.wfile.write(b"354 go on\r\n" if is_in_data else b"250 ok\r\n")


def test_a_mail_has_one_subject_and_no_password_travels_in_the_clear():
    with running(socketserver.ThreadingTCPServer(("127.0.0.1", 0), _MailHandler)) as server:
        server.lines = []
        options = {"host": "127.0.0.1", "port": server.server_address[1], "from": "cd@a.invalid"}
        send("email", options, {"subject": WHY}, "x@a.invalid, y@a.invalid")
        assert {
            "rcpt TO:<x@a.invalid>",
            "rcpt TO:<y@a.invalid>",
            "Subject: " + FAILURE.replace("\n", " "),
        } <= set(server.lines)
        with pytest.raises(KeyhaulError, match="no TLS"):
            send("email", options | {"username": "a", "password": "b"}, {}, "x@a.invalid")


def test_an_application_for_another_cluster_has_its_health_there(repo, cluster, spoke, inbox):
    home = {"namespace": cluster.name}
    data = settings(inbox) | {"service.webhook.hook": f"url: {inbox.url}"}
    app = application(
        "web",
        {"repoURL": f"file://{repo.path}", "path": "web"},
        home | {"annotations": {ON + "deployed.hook": ""}},
        destination={"name": "spoke", **home},
        syncPolicy={"automated": {}},
    )
    tip = repo.write(
        {
            "root/argo.yaml": argo_settings(data, "argocd-notifications-cm", cluster.name) + app,
            "root/spoke.json": json.dumps(spoke.argo_secret(namespace=cluster.name)),
            "web/a.yaml": deployment(),
        }
    ).commit()
    with brisk_agent(cluster, repo, *POLLING) as agent:
        agent.synced(tip)
        counts = dict.fromkeys(
            ("observedGeneration", "replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1
        )
        patch = json.dumps({"status": counts})
        agent.until(lambda: spoke.get("deployments", "web"))
        spoke.kubectl("patch", "deployment", "web", "--subresource=status", "--type=merge", "-p", patch)
        (deployed,) = agent.until(lambda: inbox.at("/deployed"))
    assert (deployed["app"], deployed["revision"]) == ("web", tip)
