import pytest

from keyhaul.source.inputs import api
from tests.previews.providers import Host


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr(api, "_limited_until", {})  # a later test may be given the same port
    with Host() as server:
        yield server
