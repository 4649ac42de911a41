from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.faults.history import History, Kms
from tests.faults.trial import Trial
from tests.support.git_servers import https_server
from tests.support.relay import running
from tests.support.web import Web


@pytest.fixture(scope="module")
def world(age_key, tmp_path_factory):
    """All that trials share."""
    folder = tmp_path_factory.mktemp("world")
    with (
        Kms() as kms,
        running(Web(folder / "web")) as web,
        https_server(folder, folder, tls=False) as git,
    ):
        history = History(folder, age_key, kms, web)
        yield SimpleNamespace(kms=kms, git=git, age_key=age_key, history=history)


@pytest.fixture
def trial(seed, world, cluster, relay, tmp_path):
    with ExitStack() as cleanup:
        yield Trial(seed, world, cluster, relay, tmp_path, cleanup)
