import gc
import os
from contextlib import ExitStack
from unittest import mock

import pytest

from keyhaul.kube.sandbox import sandbox
from tests.support import command
from tests.support.authority import Authority
from tests.support.cluster import Cluster, write_kubeconfig
from tests.support.fleet import Fleet, Spoke
from tests.support.forker import Forked
from tests.support.helm import chart_files
from tests.support.keys import AgeKey
from tests.support.kustomize import under
from tests.support.relay import Relay, running
from tests.support.repository import Repository
from tests.support.tools import HELM_3, install_all, isolated_environment
from tests.support.web import Web


def pytest_collection_finish():
    """Or each full collection would walk the thousands of tests again."""
    gc.freeze()


@pytest.fixture(scope="session")
def programs():
    return install_all()


@pytest.fixture(scope="session", autouse=True)
def isolated(programs, tmp_path_factory):
    environment = isolated_environment(tmp_path_factory.mktemp("home"), programs)
    # The workers keep every core busy, so Go's spinning threads and frequent collections only take from them.
    with mock.patch.dict(os.environ, environment | {"GOGC": "400", "GOMAXPROCS": "1"}, clear=True):
        yield


@pytest.fixture(autouse=True)
def home(isolated, tmp_path_factory, monkeypatch):
    """An empty home for each test, and so an empty cache."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture(autouse=True)
def forking(monkeypatch):
    """Override it where the command's start is what is tested."""
    monkeypatch.setattr(command, "start", Forked)


@pytest.fixture(scope="session")
def age_key(isolated, tmp_path_factory):
    return AgeKey.generate(tmp_path_factory.mktemp("age") / "cluster.agekey")


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "repo")


@pytest.fixture(scope="session")
def client_authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def api_server(isolated, client_authority):
    with sandbox([f"--client-ca-file={client_authority.file}"]) as box:
        yield box


@pytest.fixture
def cluster(api_server):
    return Cluster(api_server)


@pytest.fixture(scope="session")
def fleet(isolated):
    with Fleet() as servers:
        yield servers


@pytest.fixture
def spokes(fleet, cluster):
    """Two API servers beside that of `cluster`."""
    with ExitStack() as revivals:
        yield [Spoke(box, cluster.name, revivals) for box in fleet.boxes(2)]


@pytest.fixture
def spoke(fleet, cluster):
    """The first of `spokes`, without the cost of the second."""
    with ExitStack() as revivals:
        yield Spoke(fleet.boxes(1)[0], cluster.name, revivals)


@pytest.fixture
def relay(cluster, tmp_path):
    """From here on, `cluster.sync` goes through the relay."""
    with running(Relay(cluster.box)) as server:
        cluster.kubeconfig = write_kubeconfig(tmp_path / "relay.json", {"server": server.url}, {})
        yield server


@pytest.fixture
def web(tmp_path):
    with running(Web(tmp_path / "web")) as server:
        yield server


@pytest.fixture(params=["helm 4", "helm 3"])
def either_helm(request, programs, monkeypatch):
    if request.param == "helm 3":
        monkeypatch.setenv("PATH", str(programs[HELM_3]), prepend=os.pathsep)


@pytest.fixture
def charted(repo):
    return repo.write(under("chart", chart_files()))
