import pytest

from keyhaul.secrets import cloud_login
from keyhaul.source import github_app
from keyhaul.source.tokens import Tokens
from tests.support.stand_in import self_signed


@pytest.fixture(autouse=True)
def no_tokens_yet(monkeypatch):
    for module in (cloud_login, github_app):
        monkeypatch.setattr(module, "_TOKENS", Tokens())


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """With its key, for 127.0.0.1."""
    return self_signed(tmp_path_factory.mktemp("tls") / "server.pem")
