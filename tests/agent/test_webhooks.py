import base64
import gzip
import hmac
from contextlib import ExitStack

import pytest

from keyhaul.agent.web import webhooks
from tests.support.cluster import eventually
from tests.support.serving import served

# The example in GitHub's "Validating webhook deliveries".
SECRET, BODY = "It's a Secret to Everybody", b"Hello, World!"
SIGNATURE = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
TOKEN = {"X-Gitlab-Token": SECRET}


def basic(login):
    return {"Authorization": "Basic " + base64.b64encode(login.encode()).decode()}


SENDERS = {
    "bitbucket cloud": {"X-Event-Key": "repo:push", "X-Hub-Signature": f"sha256={SIGNATURE}"},
    "bitbucket server": {"X-Event-Key": "repo:refs_changed", "X-Hub-Signature": f"sha256={SIGNATURE}"},
    "azure devops": basic(f"anyone:{SECRET}"),
    "azure devops with no user": basic(f":{SECRET}"),
    "github": {"X-GitHub-Event": "push", "X-Hub-Signature-256": f"sha256={SIGNATURE}"},
    "gitlab": {"X-Gitlab-Event": "Push Hook", **TOKEN},
    "gitlab tag": {"X-Gitlab-Event": "Tag Push Hook", **TOKEN},
    "gitlab system": {"X-Gitlab-Event": "System Hook", **TOKEN},
    "gitea": {"X-Gitea-Event": "push", "X-GitHub-Event": "push", "X-Gitea-Signature": SIGNATURE},
    "bearer": {"authorization": f"bearer {SECRET}"},
    "hmac": {"X-Signature": f"SHA256={SIGNATURE.upper()}"},
    "behind a proxy": {"Authorization": "Basic eDp5", "X-Signature": SIGNATURE},
}


@pytest.fixture
def secret_file(tmp_path):
    (file := tmp_path / "secret").write_text(SECRET)
    return file


@pytest.fixture
def agent(secret_file):
    with served(webhook_secret=secret_file) as running:
        yield running


def post(agent, headers, body=BODY):
    return agent.request("POST", "/webhook", body, headers)


def begin(agent, framing):
    """A request whose body is still to come."""
    connection = agent.connect()
    connection.sendall(f"POST /webhook HTTP/1.1\r\nHost: x\r\nX-Signature: 0\r\n{framing}\r\n\r\n".encode())
    return connection


def status_on(connection):
    return int(connection.recv(1000).split()[1])


@pytest.mark.parametrize("headers", SENDERS.values(), ids=SENDERS)
def test_a_push_counts_only_with_the_present_secret(agent, secret_file, headers):
    assert post(agent, headers).status == 202
    secret_file.write_text("rotated")
    assert post(agent, headers).status == 401
    assert len(agent.pushes) == 1
    assert post(agent, {"X-Gitlab-Token": "rotated"}).status == 202
    assert agent.samples()["keyhaul_webhooks_total{accepted}"] == len(agent.pushes) == 2


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"X-Gitlab-Token": ""},
        {"X-Gitlab-Token": SECRET[:-1]},
        {"X-Gitlab-Token": b"\xff\xc3\xa9"},
        {"Authorization": SECRET},
        {"Authorization": f"Basic {SECRET}"},
        basic(SECRET),
        basic(f"{SECRET}:"),
        {"Authorization": b"Basic \xff"},
        {"X-Hub-Signature-256": "sha256="},
        {"X-Hub-Signature": "sha1=" + hmac.new(SECRET.encode(), BODY, "sha1").hexdigest()},
        {"X-GitHub-Event": "ping", "X-Hub-Signature-256": SECRET},
    ],
)
def test_a_wrong_proof_is_refused(agent, headers):
    assert (post(agent, headers).status, agent.pushes) == (401, [])


def test_the_signature_covers_the_bytes_that_were_sent(agent):
    assert post(agent, SENDERS["github"], BODY + b" ").status == 401
    assert post(agent, SENDERS["github"] | {"Content-Encoding": "gzip"}, gzip.compress(BODY)).status == 401
    assert post(agent, SENDERS["github"], iter([BODY[:4], BODY[4:]])).status == 202


@pytest.mark.parametrize("form", ["{}\n", "{}\r\n", "\ufeff{}\r\n"])
def test_line_ends_and_a_byte_order_mark_are_no_part_of_the_secret(agent, secret_file, form):
    secret_file.write_bytes(form.format(SECRET).encode())
    assert post(agent, SENDERS["github"]).status == 202


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "empty"), ("\ufeff\r\n", "empty"), (None, "cannot be read"), ("x" * 5000, "over")],
)
def test_without_a_usable_secret_nothing_is_accepted(agent, secret_file, content, cause):
    secret_file.unlink() if content is None else secret_file.write_text(content)
    answer = post(agent, {"X-Signature": hmac.new(b"", BODY, "sha256").hexdigest()})
    assert (answer.status, agent.pushes) == (503, [])
    assert cause in answer.text


def test_webhooks_are_off_by_default():
    with served() as agent:
        answer = post(agent, TOKEN)
    assert (answer.status, agent.pushes) == (403, [])
    assert "--webhook-secret-file" in answer.text


@pytest.mark.parametrize(
    "event",
    [
        {"X-GitHub-Event": "ping"},
        {"X-Gitlab-Event": "Issue Hook"},
        {"X-Gitea-Event": "issues"},
        {"X-Event-Key": "diagnostics:ping"},
        {"X-Event-Key": "pullrequest:created"},
    ],
)
def test_another_event_is_acknowledged_and_starts_nothing(agent, event):
    assert (post(agent, TOKEN | event).status, agent.pushes) == (200, [])


def test_a_body_at_the_limit_is_taken_and_a_longer_one_is_refused_before_it_ends(agent):
    size = webhooks.BODY_BYTES
    assert post(agent, TOKEN, b"x" * size).status == 202
    with begin(agent, f"Content-Length: {size + 1}") as connection:
        assert status_on(connection) == 413
    with begin(agent, "Transfer-Encoding: chunked") as connection:
        connection.sendall(b"%x\r\n" % (size * 2) + b"x" * (size + 1))
        assert status_on(connection) == 413


def test_a_stalled_body_is_given_up(agent, monkeypatch):
    monkeypatch.setattr(webhooks, "READ_SECONDS", 0.05)
    with begin(agent, "Content-Length: 10") as connection:
        assert status_on(connection) == 408


def test_a_sender_that_hangs_up_is_counted(agent):
    with begin(agent, "Content-Length: 10"):
        agent.get("/healthz")
    eventually(lambda: agent.samples().get("keyhaul_webhooks_total{incomplete}"))
    assert agent.pushes == []


def test_stalled_senders_give_way(agent, monkeypatch):
    monkeypatch.setattr(webhooks, "READ_SECONDS", 600)
    with ExitStack() as stack:
        count = webhooks.READS_AT_ONCE
        stalled = [stack.enter_context(begin(agent, "Content-Length: 10")) for _ in range(count)]
        agent.get("/healthz")
        assert post(agent, TOKEN).status == 202
        assert status_on(stalled[0]) == 408


def test_bad_requests_are_throttled_and_do_not_starve_good_ones(agent, monkeypatch):
    monkeypatch.setattr(webhooks, "PER_SECOND", 1e-6)
    statuses = [post(agent, {"X-Gitlab-Token": "wrong"}).status for _ in range(webhooks.BURST + 5)]
    assert statuses == [401] * webhooks.BURST + [429] * 5
    assert (post(agent, TOKEN).status, len(agent.pushes)) == (202, 1)


def test_a_burst_is_limited_and_its_last_push_is_not_lost(agent, monkeypatch):
    monkeypatch.setattr(webhooks._Allowance, "take", lambda _: False)
    for earlier in range(2):
        answer = post(agent, TOKEN)
        assert (answer.status, "share one fetch" in answer.text) == (202, True)
        eventually(lambda earlier=earlier: len(agent.pushes) > earlier)


def test_pushes_past_the_burst_start_no_fetch_of_their_own(agent, monkeypatch):
    monkeypatch.setattr(webhooks, "PER_SECOND", 1e-6)
    assert {post(agent, TOKEN).status for _ in range(webhooks.BURST + 5)} == {202}
    assert len(agent.pushes) == webhooks.BURST


def test_gitlabs_signing_token(agent, secret_file):
    """The example of the Standard Webhooks specification."""
    body, signature = b'{"test": 2432232314}', "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
    headers = {
        "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
        "webhook-timestamp": "1614265330",
        "webhook-signature": f"v1,older {signature}",
    }
    assert post(agent, headers, body).status == 401
    secret_file.write_text("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    assert post(agent, headers | {"webhook-timestamp": "1"}, body).status == 401
    assert post(agent, headers, body + b" ").status == 401
    assert post(agent, headers, body).status == 202
