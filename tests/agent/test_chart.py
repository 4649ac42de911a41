"""The Helm chart in the real API server. No kubelet runs there, so `Pod` does its part."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest import mock

import pytest
import yaml
from pysequoia import Tsk

from keyhaul import __version__
from tests.support.agent import Agent
from tests.support.cluster import Cluster
from tests.support.flux import kustomization
from tests.support.git_servers import https_server, ssh_server
from tests.support.helm import BOOTSTRAP, chart_files, release
from tests.support.keys import SECRET_DATA
from tests.support.manifests import config_map, manifest, secret
from tests.support.repository import Repository
from tests.support.tools import HELM_3, call

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/chart"
REQUIRED = {"image": {"repository": "example.invalid/keyhaul"}, "git": {"url": "git@example.invalid:repo"}}
HOSTILE = "a\"b'c: {d} #$(HOME) $$ \\n {{ .Release.Name }}\n---\né"
TOKEN_MOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
# The one mount whose path is in the code and not in the Pod.
WITH_TOKEN_IN = (
    "import pathlib, sys, keyhaul.cli, keyhaul.kube.config as config;"
    "config.SERVICE_ACCOUNT = pathlib.Path(sys.argv.pop(1)); keyhaul.cli.main()"
)


def as_input(values):
    return json.dumps(REQUIRED | values).encode()


def install(home, **values):
    """Into a namespace that enforces `restricted`. Returns the Pod that the server admits."""
    home.patch(
        "namespaces",
        home.name,
        {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}},
    )
    target = ("--kubeconfig", home.kubeconfig, "-n", home.name)
    call("helm", "install", "keyhaul", CHART, *target, "-f", "-", stdin=as_input(values))
    template = home.get("deployments", "keyhaul")["spec"]["template"]
    template["metadata"]["name"] = "keyhaul"
    return home.request("POST", home.path("pods") + "?dryRun=All", template)


def expanded(text, env):
    """As the kubelet reads an argument or a variable."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: "$" if m[0] == "$$" else env.get(m[1], m[0]), text)


def add_secret(home, name, entries):
    home.request("POST", home.path("secrets"), {"metadata": {"name": name}, "stringData": entries})


def volume_files(home, pod, volume):
    if source := volume.get("secret"):
        entries = home.secret(source["secretName"])
        return {item["path"]: entries[item["key"]] for item in source.get("items", ())} or entries
    if source := volume.get("configMap"):
        return home.get("configmaps", source["name"])["data"]
    if "projected" in volume:
        token = home.kubectl("create", "token", pod["spec"]["serviceAccountName"])
        return {"token": token, "namespace": home.name, "ca.crt": home.box.certificate.read_text()}
    assert "emptyDir" in volume
    return {}


def mount(folder, files):
    """With the kubelet's layout of links."""
    folder.mkdir(parents=True)
    if files:
        Repository(folder / "..2026").write(files)
        (folder / "..data").symlink_to("..2026")
    for name in files:
        (folder / name).symlink_to(f"..data/{name}")
        (folder / name).chmod(0o440)


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


class Pod(Agent):
    """The container as a process, with its mounts in a folder and its listeners on loopback."""

    def __init__(self, home, pod, folder):
        self.home, (self.container,) = home, pod["spec"]["containers"]
        assert "command" not in self.container
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        self._mounts = {each["mountPath"]: folder / each["name"] for each in self.container["volumeMounts"]}
        for place in self._mounts.values():
            mount(place, volume_files(home, pod, volumes[place.name]))
        listeners = [each for each in self.container["args"] if each.startswith("--listen")]
        declared = [int(each.rpartition(":")[2]) for each in listeners]
        self._ports = dict(zip(declared, free_ports(len(declared)), strict=True))
        self._env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(home.box.port)}
        for each in self.container["env"]:
            self._env[each["name"]] = self._local(each["value"])
        self._program = (sys.executable, "-c", WITH_TOKEN_IN, self._mounts[TOKEN_MOUNT])
        with mock.patch("tests.support.agent.KEYHAUL", self._program):
            super().__init__(map(self._local, self.container["args"]), self._env)

    def _local(self, text):
        option, value = re.fullmatch(r"(--[\w-]+=|)(.*)", expanded(text, self._env), re.S).groups()
        if option.startswith("--listen"):
            return f"{option}127.0.0.1:{self._ports[int(value.rpartition(':')[2])]}"
        for path, place in self._mounts.items():
            if Path(value).is_relative_to(path):
                return option + str(place / Path(value).relative_to(path))
        return option + value

    def exec(self, *arguments):
        return call(*self._program, *arguments, env=self._env).decode()

    def ask(self, port_name, path, body=None, headers=None):
        """The status of a request to one of the container's named ports."""
        (port,) = (each["containerPort"] for each in self.container["ports"] if each["name"] == port_name)
        with closing(http.client.HTTPConnection("127.0.0.1", self._ports[port], timeout=60)) as connection:
            connection.request("POST" if body else "GET", path, body, headers or {})
            return connection.getresponse().status

    def may(self, verb, resource, namespace, group=""):
        review = {
            "user": f"system:serviceaccount:{self.home.name}:keyhaul",
            "resourceAttributes": {
                "verb": verb,
                "group": group,
                "resource": resource,
                "namespace": namespace,
            },
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.home.request("POST", path, {"spec": review})["status"]["allowed"]


@contextmanager
def pod_of(home, folder, **values):
    pod = Pod(home, install(home, **values), folder / "mounts")
    try:
        yield pod
    finally:
        status = pod.stop()
    assert (
        status,
        re.findall(r"(?i).*(?:forbidden|grant |traceback|unexpected ).*", "".join(pod.output)),
    ) == (
        0,
        [],
    )


@pytest.fixture
def agents_home(api_server, age_key):
    home = Cluster(api_server)
    add_secret(home, "keys", {"cluster.agekey": age_key.file.read_text()})
    return home


@pytest.fixture
def encrypted(repo, age_key):
    files = {"s.yaml": age_key.encrypt(secret("s", password="canary-5e1d"), "s.yaml", *SECRET_DATA)}
    files |= {"a.yaml": config_map("a", v="1")}
    return repo.write({f"live $(HOME)/{name}": text for name, text in files.items()})


def test_syncs_the_whole_cluster_over_https(agents_home, cluster, encrypted, web, tmp_path):
    home, signer = agents_home, tmp_path / "signer"
    for key in (signer, tmp_path / "revoked"):
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    encrypted.git("init", "--quiet", "--initial-branch=main")
    for setting in (("gpg.format", "ssh"), ("user.signingKey", signer), ("commit.gpgSign", "true")):
        encrypted.git("config", *setting)
    made = f"{cluster.name}-made"
    encrypted.write(
        {"live $(HOME)/n.yaml": manifest("v1", "Namespace", made), "other.yaml": config_map("other")}
    )
    first = encrypted.commit()
    add_secret(
        home, "hooks", {"token": "hook-9c", "address": f"{web.url}/generic", "chat": f"{web.url}/slack"}
    )
    with https_server(tmp_path, tmp_path, ("deploy", "git-password")) as server:
        authority = Path(server.env["GIT_SSL_CAINFO"]).read_text()
        add_secret(home, "git", {"username": "deploy", "password": "git-password", "ca.crt": authority})
        git = {"url": server.url("repo", login=False), "ref": "main", "paths": ["live $(HOME)"]}
        with pod_of(
            home,
            tmp_path,
            git=git | {"credentialsSecret": "git", "pollInterval": "1h"},
            prune=True,
            syncInterval="1h",
            defaultNamespace=cluster.name,
            keySecrets=["keys"],
            signatures={
                "mode": "head",
                "allowedSigners": "* " + signer.with_suffix(".pub").read_text(),
                "revokedKeys": (tmp_path / "revoked.pub").read_text(),
                "pgpKeys": str(Tsk.generate("Signer").extract_certificate()),
            },
            webhook={"secretName": "hooks"},
            notifications={
                "generic": {"secretName": "hooks"},
                "slack": {"secretName": "hooks", "key": "chat"},
            },
        ) as pod:
            pod.synced(first)
            assert (cluster.secret("s"), cluster.names()) == ({"password": "canary-5e1d"}, ["a"])
            assert cluster.get("namespaces", made)

            for kind in ("startup", "liveness", "readiness"):
                probe = pod.container[f"{kind}Probe"]["httpGet"]
                assert pod.ask(probe["port"], probe["path"]) == 200
            exposed = [port["targetPort"] for port in home.get("services", "keyhaul")["spec"]["ports"]]
            assert [pod.ask(port, "/metrics") for port in exposed] == [200, 404]
            assert {pod.ask(port, path) for port in exposed for path in ("/", "/api/status")} == {404}
            listeners = {"--listen=127.0.0.1:3030", "--listen-metrics=:3031", "--listen-webhooks=:3032"}
            assert listeners <= set(pod.container["args"])

            def push():
                headers = {"X-Gitlab-Event": "Push Hook", "X-Gitlab-Token": "hook-9c"}
                assert pod.ask("webhooks", "/webhook", b'{"ref": "refs/heads/main"}', headers) < 300

            (encrypted.path / "live $(HOME)/a.yaml").unlink()
            second = encrypted.commit()
            push()
            pod.synced(second)
            assert cluster.names() == []

            encrypted.git("config", "commit.gpgSign", "false")
            encrypted.write({"live $(HOME)/b.yaml": config_map("b")}).commit()
            with mock.patch.object(web.RequestHandlerClass.func, "do_POST", _accept, create=True):
                push()
                pod.until(lambda: {"/generic", "/slack"} <= set(web.asked))
            assert cluster.names() == []


def _accept(handler):
    handler.rfile.read(int(handler.headers["Content-Length"]))
    handler.server.asked.append(handler.path)
    handler.send_response(204)
    handler.end_headers()


def test_syncs_listed_namespaces_over_ssh(agents_home, cluster, encrypted, tmp_path):
    home, second, elsewhere = agents_home, Cluster(cluster.box), Cluster(cluster.box)
    here = {"namespace": second.name}
    files = {
        "root/a.yaml": kustomization(
            "a", "./live $(HOME)", here, sourceRef=BOOTSTRAP, targetNamespace=cluster.name
        ),
        "root/b.yaml": config_map("b", here) + release("app", here),
        "root/namespace.yaml": manifest("v1", "Namespace", second.name, {"labels": {"team": "shop"}}),
    }
    first = encrypted.write(files | {f"chart/{name}": text for name, text in chart_files().items()}).commit()
    (state := tmp_path / "sshd").mkdir()
    with (
        ssh_server(tmp_path, state) as server,
        pod_of(
            home,
            tmp_path,
            git={
                "url": server.url("repo"),
                "paths": ["root"],
                "knownHosts": (state / "known_hosts").read_text(),
            },
            prune=True,
            keySecrets=["keys"],
            namespaces=[cluster.name, second.name],
        ) as pod,
    ):
        # Until the key is authorised, each retry counts up the same Event.
        ours = home.path("events") + "?fieldSelector=source=keyhaul"
        pod.until(lambda: any(each["count"] > 1 for each in home.request("GET", ours)["items"]))
        (state / "client.pub").write_text(pod.exec("identity"))
        pod.synced(first)
        assert (cluster.secret("s"), second.names()) == ({"password": "canary-5e1d"}, ["app", "b"])
        assert cluster.get("namespaces", second.name)["metadata"]["labels"]["team"] == "shop"
        pod.until(lambda: "Recovered" in home.kubectl("get", "events"))
        assert first[:7] in pod.exec("status")
        # The notes find the leader's pod this way.
        assert (
            home.get("leases", "keyhaul-default")["spec"]["holderIdentity"].split("_")[1]
            == socket.gethostname()
        )

        (encrypted.path / "root/b.yaml").unlink()
        encrypted.write({"root/c.yaml": config_map("c") + config_map("d", {"namespace": elsewhere.name})})
        encrypted.commit()
        pod.exec("trigger")
        assert (cluster.names(), second.names(), elsewhere.names()) == (["a", "c"], [], [])

        assert pod.may("create", "deployments", cluster.name, "apps")
        assert not pod.may("patch", "deployments", home.name, "apps")
        assert not pod.may("get", "secrets", elsewhere.name)
        assert not pod.may("list", "namespaces", "")
        assert home.name not in home.kubectl("get", "clusterroles,clusterrolebindings", "-o", "name")


@pytest.mark.parametrize("may_watch", [True, False], ids=["current", "without watch, as first released"])
def test_roles_with_listed_verbs_see_a_sync_through(agents_home, cluster, repo, tmp_path, may_watch):
    home, verbs = agents_home, ["get", "list", "create", "update", "patch", "delete"]
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs + ["watch"] * may_watch}]
    check = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "name": "data", "namespace": cluster.name}
    waited_for = kustomization(
        "a",
        "./app",
        {"namespace": cluster.name},
        sourceRef=BOOTSTRAP,
        targetNamespace=cluster.name,
        healthChecks=[check],
    )
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = manifest("v1", "PersistentVolumeClaim", "data", spec=size)
    first = repo.write({"root/a.yaml": waited_for, "app/claim.yaml": claim}).commit()
    admitted = install(
        home,
        git={"url": f"file://{repo.path}", "paths": ["root"]},
        namespaces=[cluster.name],
        rbac={"rules": rules},
    )
    path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{home.name}/roles"
    (role,) = home.request("GET", path)["items"]
    assert all("watch" in rule["verbs"] for rule in role["rules"] if "list" in rule["verbs"])
    if not may_watch:
        role["rules"][0]["verbs"].remove("watch")
        home.request("PUT", f"{path}/{role['metadata']['name']}", role)
    pod = Pod(home, admitted, tmp_path / "mounts")
    try:
        pod.until(lambda: cluster.get("persistentvolumeclaims", "data"))
        assert pod.may("watch", "secrets", home.name) == may_watch
        assert pod.may("watch", "persistentvolumeclaims", cluster.name) == may_watch
        cluster.patch("persistentvolumeclaims", "data/status", {"status": {"phase": "Bound"}})
        pod.synced(first)
    finally:
        status = pod.stop()
    assert (status, re.findall(r"(?i).*(?:forbidden|traceback).*", "".join(pod.output))) == (0, [])


def test_roll_is_passed_on():
    def has_flag(**values):
        return b"--roll" in call("helm", "template", CHART, "-f", "-", stdin=as_input(values))

    assert (has_flag(), has_flag(roll=True)) == (False, True)


def test_values_stay_text(cluster):
    texts = {"note": HOSTILE}
    pod = install(
        cluster,
        git={"url": HOSTILE, "ref": "0123", "paths": [HOSTILE], "knownHosts": HOSTILE},
        extraArgs=[HOSTILE],
        env={"NOTE": HOSTILE, "FLAG": "true"},
        podAnnotations=texts,
        podLabels={"azure.workload.identity/use": "true", "app.kubernetes.io/name": "other"},
        serviceAccount={"name": "123", "annotations": texts},
        service={"annotations": texts},
    )
    (container,) = pod["spec"]["containers"]
    env = {each["name"]: expanded(each["value"], {"HOME": "/"}) for each in container["env"]}
    arguments = [expanded(each, env) for each in container["args"]]
    assert [*arguments[1:4], arguments[-1]] == [HOSTILE, "--ref=0123", f"--path={HOSTILE}", HOSTILE]
    assert (env["NOTE"], env["FLAG"]) == (HOSTILE, "true")
    assert cluster.get("configmaps", "keyhaul")["data"] == {"known-hosts": HOSTILE}
    for each in (pod, cluster.get("serviceaccounts", "123"), cluster.get("services", "keyhaul")):
        assert each["metadata"]["annotations"]["note"] == HOSTILE
    assert pod["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    assert cluster.get("services", "keyhaul")["spec"]["selector"].items() <= pod["metadata"]["labels"].items()

    assert container["image"] == f"example.invalid/keyhaul:{__version__}"
    assert container["securityContext"]["readOnlyRootFilesystem"]
    (staging,) = (
        each["name"] for each in container["volumeMounts"] if each["mountPath"] == env["KEYHAUL_STAGING_DIR"]
    )
    assert [each["emptyDir"]["medium"] for each in pod["spec"]["volumes"] if each["name"] == staging] == [
        "Memory"
    ]

    del container["securityContext"]
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        cluster.request("POST", cluster.path("pods") + "?dryRun=All", pod)


@pytest.mark.parametrize("version", [3, 4])
def test_lints_and_can_leave_the_account_to_others(version, programs, tmp_path):
    helm = programs[HELM_3] / "helm" if version == 3 else "helm"
    values = {
        "image": {
            "repository": "example.invalid/keyhaul",
            "digest": "sha256:" + "0" * 64,
            "pullSecrets": ["pull"],
        },
        "rbac": {"create": False},
        "serviceAccount": {"create": False, "name": "mine"},
        "serviceMonitor": {"enabled": True},
        "tolerations": [{"operator": "Exists"}],
    }
    (file := tmp_path / "values.json").write_bytes(as_input(values))
    call(helm, "lint", "--strict", CHART, "-f", file)
    objects = {each["kind"]: each for each in yaml.safe_load_all(call(helm, "template", CHART, "-f", file))}
    assert objects.keys() == {"Deployment", "Service", "ServiceMonitor"}
    pod, monitor = objects["Deployment"]["spec"]["template"]["spec"], objects["ServiceMonitor"]["spec"]
    assert (pod["serviceAccountName"], pod["tolerations"]) == ("mine", values["tolerations"])
    assert pod["containers"][0]["image"] == "example.invalid/keyhaul@sha256:" + "0" * 64
    assert monitor["selector"]["matchLabels"].items() <= objects["Service"]["metadata"]["labels"].items()
    assert [monitor["endpoints"][0]["port"]] == [port["name"] for port in objects["Service"]["spec"]["ports"]]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {}}, "/image/repository"),
        ({"git": {}}, "/git/url"),
        ({"git": {"url": "x", "ref": 1234567}}, "/git/ref"),
        ({"git": {"url": "https://me:canary@example.invalid/repo"}}, "no password"),
        ({"namespace": ["a"]}, "'namespace' not allowed"),
        ({"namespaces": [""]}, "/namespaces/0"),
        ({"namespaces": ["a"], "defaultNamespace": "b"}, "one of namespaces"),
        ({"signatures": {"mode": "head"}}, "needs signatures.pgpKeys"),
        ({"signatures": {"allowedSigners": "x"}}, "would check nothing"),
        ({"serviceAccount": {"create": False}}, "serviceAccount.name is needed"),
    ],
)
def test_refuses_wrong_values(values, cause):
    finished = subprocess.run(
        ["helm", "template", CHART, "-f", "-"], input=as_input(values), capture_output=True, timeout=60
    )
    assert finished.returncode == 1
    assert cause in finished.stderr.decode()
    assert b"canary" not in finished.stderr


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        (["--git-url=git@example.invalid:repo", "--help"], "Usage: keyhaul run "),
        (["run", "--help"], "Usage: keyhaul run "),
        (["doctor", "--help"], "Usage: keyhaul doctor "),
        (["--version"], f"keyhaul {__version__}"),
    ],
)
def test_the_entrypoint_takes_fluxds_flags_or_a_command(arguments, output):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    assert call(ROOT / "deploy/image/entrypoint", *arguments, env={"PATH": path}).decode().startswith(output)


@pytest.mark.parametrize("name", ["image", "build"])
def test_the_image_gets_the_tested_versions(name):
    def pins(lock):
        return set(re.findall(r"^\S+==\S+", (ROOT / f"requirements/{lock}.txt").read_text(), re.M))

    assert set() < pins(name) <= pins("dev")
