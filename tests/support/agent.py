"""`keyhaul run` in a process of its own."""

import hashlib
import hmac
import http.client
import json
import os
import signal
import subprocess
import threading
from contextlib import contextmanager
from functools import partial

from tests.support import command
from tests.support.cluster import eventually
from tests.support.command import KEYHAUL

# The agent notices a request or a lost Lease when it renews the Lease, which is otherwise every 2 s.
_BRISK = """
from keyhaul.state import lease
lease.RENEW_SECONDS /= 4
"""


class Agent:
    def __init__(self, arguments, env=None, *, brisk=False, prelude=""):
        """`prelude` is Python that the process runs first, to inject a fault."""
        # A prelude may patch what later imports copy, so it needs a process that has imported nothing.
        is_plain = not prelude and KEYHAUL == command.KEYHAUL
        start = command.start if is_plain else partial(command.spawned, program=KEYHAUL)
        self.process = start(
            list(map(str, arguments)),
            prelude=prelude + _BRISK * brisk,
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            stderr=subprocess.STDOUT,
        )
        self.output: list[str] = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout as stream:
            for line in stream:
                self.output.append(line.decode())

    @property
    def lines(self):
        return [json.loads(line) for line in list(self.output) if line.startswith("{")]

    @property
    def address(self):
        """Of the page, which is the first to listen."""
        return self.until(lambda: [each["address"] for each in self.lines if each["event"] == "listening"])[0]

    @property
    def url(self):
        return f"http://{self.address}"

    def until(self, check):
        def is_met():
            assert self.process.poll() is None, "the agent has ended"
            return check()

        try:
            return eventually(is_met)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{''.join(self.output[-30:])}") from None

    def request(self, method, path, body=None, headers=None):
        """The status and the text."""
        connection = http.client.HTTPConnection(self.address, timeout=60)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, body, headers):
        return self.request("POST", path, body, headers)

    def push(self, secret):
        """As GitHub tells of one."""
        body = b'{"ref": "refs/heads/main"}'
        signature = "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        status, text = self.post(
            "/webhook", body, {"X-GitHub-Event": "push", "X-Hub-Signature-256": signature}
        )
        assert status < 300, text

    def status(self):
        return json.loads(self.get("/api/status")[1])

    def reaches(self, **fields):
        """The first status that has these values."""
        return self.until(lambda: found if fields.items() <= (found := self.status()).items() else None)

    def synced(self, revision):
        return self.reaches(state="synced", syncedRevision=revision)

    def stop(self, how=signal.SIGTERM):
        if self.process.poll() is None:
            self.process.send_signal(how)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
            self._reader.join(10)


@contextmanager
def running_agent(cluster, source, *options, env=None, brisk=False, prelude=""):
    """With no `source`, the options must name one."""
    where = [] if source is None else [getattr(source, "url", source), "-n", cluster.name]
    common = (
        "--kubeconfig",
        cluster.kubeconfig,
        "--name",
        cluster.name,
        "--listen=127.0.0.1:0",
        "--log-format=json",
    )
    agent = Agent(["run", *where, *common, *options], env, brisk=brisk, prelude=prelude)
    try:
        yield agent
    finally:
        agent.stop()
    assert not any("Traceback" in line or "unexpected " in line for line in agent.output), "".join(
        agent.output
    )


brisk_agent = partial(running_agent, brisk=True)
