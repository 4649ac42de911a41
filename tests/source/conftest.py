from contextlib import ExitStack

import pytest

from tests.support.git_servers import GitServer, https_server, ssh_server
from tests.support.sops import CANARY


@pytest.fixture
def serve(tmp_path, tmp_path_factory, monkeypatch):
    """Starts a server for the repositories in tmp_path, and sets git up to trust it."""
    state = tmp_path_factory.mktemp("server")
    with ExitStack() as stack:

        def start(scheme: str, login=("robot", f"{CANARY}:/@%s \\n")) -> GitServer:
            if scheme == "file":
                return GitServer(tmp_path.as_uri(), {})
            starting = (
                ssh_server(tmp_path, state) if scheme == "ssh" else https_server(tmp_path, state, login)
            )
            server = stack.enter_context(starting)
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            return server

        yield start
