"""`make image` runs these on the image that it has built. The file's name keeps them out of `make test`."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from keyhaul.programs.catalog import PACKAGES, install
from tests.agent.test_chart import TOKEN_MOUNT, expanded, free_ports, mount, volume_files
from tests.image.containers import Engine
from tests.support.agent import Agent
from tests.support.cluster import Cluster
from tests.support.command import keyhaul
from tests.support.git_servers import ssh_server
from tests.support.helm import chart_files, release
from tests.support.keys import SECRET_DATA
from tests.support.kustomize import under
from tests.support.manifests import config_map, secret
from tests.support.tools import PEERS, call

# Read before the tests' environment takes its place.
_SETTINGS = ("HOME", "XDG_", "DOCKER_", "CONTAINER", "BUILDAH_", "STORAGE_")
ENGINE = Engine(
    shutil.which(os.environ["ENGINE"]),
    os.environ["IMAGE"],
    {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)},
)
KUSTOMIZATION = """\
resources: [db.yaml, settings.yaml, release.yaml]
patches:
  - target: {kind: ConfigMap}
    patch: '[{"op": "replace", "path": "/data/colour", "value": "green"}]'
replacements:
  - source: {kind: Secret, fieldPath: metadata.name}
    targets: [{select: {kind: ConfigMap}, fieldPaths: [data.secret]}]
"""


@pytest.fixture(scope="session")
def programs():
    """Only those that these tests use, since conda-forge builds fewer for arm64."""
    peers = [
        each for each in PEERS if re.match("age=|go-sops=|kubernetes-client=|nss_wrapper=|openssh=", each)
    ]
    own = [PACKAGES[name] for name in ("etcd", "helm", "kube-apiserver")]
    return {package: install(package) for package in (*peers, *own)}


@pytest.fixture
def volumes():
    """Not below pytest's folder, which only its owner may enter. It holds throwaway keys only."""
    folder = Path(tempfile.mkdtemp(prefix="keyhaul-image-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)  # what user 999 has written may not be ours to remove


def writable(folder):
    folder.mkdir(exist_ok=True)
    folder.chmod(0o777)
    return folder, False


def readable(folder):
    """The kubelet would give the Pod's group access."""
    call("chmod", "-R", "a+rX", folder)
    return folder, True


def test_the_agent_syncs_from_inside_the_image(api_server, cluster, repo, age_key, tmp_path, volumes):
    post_renderer = {"kustomize": {"images": [{"name": "none", "newTag": "1"}]}}
    files = {
        "kustomization.yaml": KUSTOMIZATION,
        "db.yaml": age_key.encrypt(secret("db", password="canary-1"), "db.yaml", *SECRET_DATA),
        "settings.yaml": config_map("settings", colour="red", secret="none"),
        "release.yaml": release("app", values={"colour": "blue"}, postRenderers=[post_renderer]),
    }
    commit = repo.write(under("live", files) | under("chart", chart_files())).commit()
    home = Cluster(api_server)
    (state := tmp_path / "sshd").mkdir()
    with ssh_server(tmp_path, state) as server:
        installed = keyhaul(
            *("install", server.url("repo"), "--image=keyhaul:test", "--path=live", "-n", cluster.name),
            *("--keys", age_key.file, "--known-hosts", state / "known_hosts", "-o", "json"),
            *("--kubeconfig", home.kubeconfig, "--state-namespace", home.name),
        )
        (state / "client.pub").write_text(installed.json["deployKey"])
        template = home.get("deployments", "keyhaul")["spec"]["template"]
        template["metadata"]["name"] = "keyhaul"
        pod = home.request("POST", home.path("pods") + "?dryRun=All", template)
        (container,) = pod["spec"]["containers"]

        sources, mounts = {each["name"]: each for each in pod["spec"]["volumes"]}, {}
        for each in container["volumeMounts"]:
            mount(folder := volumes / each["name"], volume_files(home, pod, sources[each["name"]]))
            mounts[each["mountPath"]] = readable(folder) if each.get("readOnly") else writable(folder)
        assert TOKEN_MOUNT in mounts
        env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(api_server.port)}
        env |= {each["name"]: expanded(each["value"], {}) for each in container["env"]}
        # The container shares this machine's network, so it listens on loopback.
        ports = iter(free_ports(2))
        arguments = [
            re.sub(
                r"^(--listen[\w-]*)=.*",
                lambda option: f"{option[1]}=127.0.0.1:{next(ports)}",
                expanded(each, env),
            )
            for each in container["args"]
        ]

        with ENGINE.container(mounts, env) as command:
            with mock.patch("tests.support.agent.KEYHAUL", command):
                agent = Agent(arguments, ENGINE.env)
            try:
                agent.synced(commit)
            finally:
                if agent.process.poll() is None:
                    ENGINE.terminate(agent.process)
                status = agent.process.wait(60)
                agent.stop()
    assert status == 0
    assert cluster.secret("db") == {"password": "canary-1"}
    assert cluster.get("configmaps", "settings")["data"] == {"colour": "green", "secret": "db"}
    assert cluster.get("configmaps", "app")["data"]["colour"] == "blue"
    assert re.findall(r"(?i).*(?:canary|forbidden|traceback|read-only).*", "".join(agent.output)) == []
    # It has heard the signal through the entrypoint, and given the Lease up.
    assert not home.get("leases", "keyhaul-default")["spec"].get("holderIdentity")


def test_the_image_has_every_feature_and_a_read_only_root(volumes):
    (script := volumes / "script").mkdir()
    shutil.copy(Path(__file__).with_name("inside.py"), script)
    mounts = {"/tmp": writable(volumes / "tmp"), "/run/keyhaul": writable(volumes / "staging")}
    env = {"KEYHAUL_STAGING_DIR": "/run/keyhaul", "KEYHAUL_CACHE_DIR": "/tmp/cache"}
    with ENGINE.container(mounts | {"/mnt": readable(script)}, env, "python") as command:
        results = json.loads(call(*command, "/mnt/inside.py", env=ENGINE.env))
    assert results == {
        "user": [999, 999],
        "writable": ["/tmp"],
        "readOnly": [True] * 4,
        "cel": True,
        "lua": ["Lua 5.1", "Lua 5.2"],
        "jsonnet": [1, 2],
        "aws": ["kms", "sts", "ecr", "ecr-public"],
        "gpg": "text",
        "cosign": True,
        "etcd": f"cannot install {PACKAGES['etcd']}: this copy of keyhaul has no package installer",
    }
