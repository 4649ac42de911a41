"""A real Gitea on loopback, with one user. It asks no other host for anything."""

import base64
import http.client
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.cluster import eventually
from tests.support.tools import GITEA, call

USER, PASSWORD = "ada", "correct-horse-battery"
PAGE_SIZE = 3
"""Gitea's own limit, whatever a client asks for. So small that a few items make several pages."""
_UNPRIVILEGED = 65534
_SETTINGS = """
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DOMAIN = 127.0.0.1
ROOT_URL = http://127.0.0.1:{port}/
LOCAL_ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
{ssh}
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = MEMORY
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
ENABLED = false
[api]
MAX_RESPONSE_ITEMS = {page_size}
[webhook]
ALLOWED_HOST_LIST = loopback
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""
_SSH = """
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_LISTEN_HOST = 127.0.0.1
SSH_PORT = {port}
SSH_SERVER_HOST_KEYS = {folder}/host
"""


class Gitea:
    def __init__(self, program: Path, folder: Path, page_size: int, has_ssh: bool) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_server(("127.0.0.1", 0)) as other:
            self.port, self.ssh_port = probe.getsockname()[1], other.getsockname()[1]
        ssh = "DISABLE_SSH = true"
        if has_ssh:
            call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "host")
            self.known_hosts = f"[127.0.0.1]:{self.ssh_port} {(folder / 'host.pub').read_text()}"
            ssh = _SSH.format(folder=folder, port=self.ssh_port)
        self.url, self.token = f"http://127.0.0.1:{self.port}", ""
        self._folder, self._process = folder, None
        settings = _SETTINGS.format(folder=folder, port=self.port, page_size=page_size, ssh=ssh)
        (folder / "app.ini").write_text(settings)
        self._how = {"cwd": folder, "env": {"HOME": str(folder), "PATH": os.environ["PATH"]}}
        if os.geteuid() == 0:  # Gitea does not run as root, and another user cannot enter root's cache
            program = shutil.copy(program, folder)
            for path in (folder, folder / "app.ini", *folder.glob("host*")):
                os.chown(path, _UNPRIVILEGED, _UNPRIVILEGED)
            self._how |= {"user": _UNPRIVILEGED, "group": _UNPRIVILEGED, "extra_groups": []}
        self._command = [program, "--config", folder / "app.ini"]

    def set_up(self):
        self.start()
        user = ["--username", USER, "--password", PASSWORD, "--email", f"{USER}@example.invalid"]
        create = ["admin", "user", "create", *user, "--admin", "--must-change-password=false"]
        made = subprocess.run([*self._command, *create], capture_output=True, timeout=300, **self._how)
        assert made.returncode == 0, made.stdout + made.stderr
        self.token = self.api("POST", f"/users/{USER}/tokens", {"name": "tests", "scopes": ["all"]})["sha1"]

    def start(self):
        log = self._folder / "output"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [*self._command, "web"], stdin=subprocess.DEVNULL, stdout=output, stderr=output, **self._how
            )

        def answers():
            assert self._process.poll() is None, log.read_text()
            with suppress(OSError):
                return self.api("GET", "/version")

        eventually(answers, 300)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait(60)
            self._process = None

    def ensure_running(self):
        if not self._process:
            self.start()

    def api(self, method, path, body=None):
        headers = {"Content-Type": "application/json"}
        if self.token:
            headers["Authorization"] = f"token {self.token}"
        elif method != "GET":
            headers["Authorization"] = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request(method, f"/api/v1{path}", None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read()
        finally:
            connection.close()
        assert response.status < 300, f"{method} {path}: {response.status} {text}"
        return json.loads(text) if text else None

    def repository(self, *, private=True, is_empty=False):
        """Unless it is empty, it has one commit on `main`."""
        name = f"repo-{secrets.token_hex(4)}"
        wanted = {"name": name, "private": private, "auto_init": not is_empty, "default_branch": "main"}
        self.api("POST", "/user/repos", wanted)
        return GiteaRepository(self, name)


class GiteaRepository:
    def __init__(self, gitea: Gitea, name: str) -> None:
        self.gitea, self.name = gitea, name
        self.url = f"{gitea.url}/{USER}/{name}"
        self.clone_url = self.url.replace("://", f"://{USER}:{gitea.token}@") + ".git"
        self._labels = {}

    def api(self, method, path, body=None):
        return self.gitea.api(method, f"/repos/{USER}/{self.name}{path}", body)

    def push(self, folder, branch="main"):
        """The HEAD of a local repository, whose commit it returns."""
        call("git", "push", "--force", self.clone_url, f"HEAD:refs/heads/{branch}", cwd=folder)
        return call("git", "rev-parse", "HEAD", cwd=folder).decode().strip()

    def commit(self, branch, *, start=None):
        """Adds a file and returns the commit. With `start`, the branch is made from that one."""
        where = {"branch": start, "new_branch": branch} if start else {"branch": branch}
        made = self.api("POST", f"/contents/{secrets.token_hex(4)}.txt", {"content": "", **where})
        return made["commit"]["sha"]

    def tag(self, name, target="main"):
        return self.api("POST", "/tags", {"tag_name": name, "target": target})["commit"]["sha"]

    def open_pull_request(self, branch, title="A change", labels=()):
        """From a new branch with one commit. Returns Gitea's answer, with `number` and `head`."""
        self.commit(branch, start="main")
        wanted = {"head": branch, "base": "main", "title": title, "labels": self._label_ids(labels)}
        return self.api("POST", "/pulls", wanted)

    def close_pull_request(self, number):
        self.api("PATCH", f"/pulls/{number}", {"state": "closed"})

    def set_labels(self, number, labels):
        self.api("PUT", f"/issues/{number}/labels", {"labels": self._label_ids(labels)})

    def _label_ids(self, names):
        for name in names:
            if name not in self._labels:
                self._labels[name] = self.api("POST", "/labels", {"name": name, "color": "#336699"})["id"]
        return [self._labels[name] for name in names]

    def add_webhook(self, url, secret="", events=("push",)):
        config = {"url": url, "content_type": "json", "secret": secret}
        return self.api(
            "POST", "/hooks", {"type": "gitea", "active": True, "events": events, "config": config}
        )

    def statuses(self, commit):
        """All that the commit was given, oldest first. Each has `status`, `context` and `description`."""
        found, page = {}, 1
        while more := self.api("GET", f"/statuses/{commit}?page={page}"):
            found |= {each["id"]: each for each in more}
            page += 1
        return [found[each] for each in sorted(found)]


@contextmanager
def running_gitea(programs, page_size=PAGE_SIZE, *, has_ssh=False):
    with tempfile.TemporaryDirectory(prefix="gitea-") as folder:
        gitea = Gitea(programs[GITEA] / "gitea", Path(folder), page_size, has_ssh)
        try:
            gitea.set_up()
            yield gitea
        finally:
            gitea.stop()
