"""The ways of reaching and logging in to the real API server."""

import asyncio
import base64
import json
import socket
import socketserver
import sys
import threading
from contextlib import suppress

import pytest

from keyhaul.errors import SetupError, UnavailableError
from keyhaul.kube import config as kube_config
from keyhaul.kube import credentials
from keyhaul.kube.client import connect
from keyhaul.kube.config import ClusterConfig, load_config
from keyhaul.kube.errors import ApiError
from keyhaul.kube.proxy import proxy_for
from tests.support.cluster import actions, write_kubeconfig
from tests.support.manifests import config_map, secret
from tests.support.relay import running

PLUGIN = """
import json, os, pathlib, sys
folder = pathlib.Path(sys.argv[1])
with (folder / "calls").open("a") as calls:
    print(os.environ["KUBERNETES_EXEC_INFO"], os.environ["EXTRA"], file=calls)
print(json.dumps({"kind": "ExecCredential", "status": json.loads((folder / "status").read_text())}))
"""


async def user_info(client):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    answer = await client.transport.request(
        "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body=review
    )
    return answer["status"]["userInfo"]


async def who_am_i(client):
    return (await user_info(client))["username"].rpartition(":")[2]


def users_seen(config, *between):
    """Who the server takes us for: at first, and after each of the steps."""

    async def run():
        async with connect(config) as client:
            seen = [await who_am_i(client)]
            for step in between:
                step()
                seen.append(await who_am_i(client))
            return seen

    return asyncio.run(run())


@pytest.fixture
def server(api_server):
    return {"server": api_server.server, "certificate-authority": str(api_server.certificate)}


@pytest.fixture
def configure(tmp_path, server):
    return lambda user, **cluster: load_config(write_kubeconfig(tmp_path / "config", server | cluster, user))


@pytest.fixture
def token_of(cluster):
    def create(account):
        cluster.kubectl("create", "serviceaccount", account)
        return cluster.kubectl("create", "token", account).strip()

    return create


def test_client_certificates_inline_and_as_relative_files(configure, client_authority, tmp_path):
    pems = dict(zip(("client-certificate", "client-key"), client_authority.issue("CN=carol"), strict=True))
    for name, pem in pems.items():
        (tmp_path / name).write_bytes(pem)
    inline = {f"{name}-data": base64.b64encode(pem).decode() for name, pem in pems.items()}
    assert users_seen(configure(inline)) == users_seen(configure({name: name for name in pems})) == ["carol"]


def test_impersonation(configure, api_server):
    assert users_seen(configure({"token": api_server.token, "as": "dave", "as-groups": ["a", "b"]})) == [
        "dave"
    ]


def test_impersonated_extras_keep_their_names(configure, api_server):
    extra = {"example.test/project": ["a", "b"], "100%": ["c"]}

    async def run():
        user = {"token": api_server.token, "as": "dave", "as-user-extra": extra}
        async with connect(configure(user)) as client:
            return await user_info(client)

    assert asyncio.run(run())["extra"] == extra


def test_the_servers_certificate_is_checked(configure, api_server, client_authority):
    user, stranger = {"token": api_server.token}, {"certificate-authority": str(client_authority.file)}
    for cluster in (stranger, {"tls-server-name": "other.invalid"}):
        with pytest.raises(SetupError, match="cannot reach"):
            users_seen(configure(user, **cluster))
    assert users_seen(configure(user, **stranger, **{"insecure-skip-tls-verify": True})) == ["admin"]
    assert users_seen(configure(user, **{"tls-server-name": "kubernetes.default"})) == ["admin"]


def test_a_wrong_token_is_named(configure):
    with pytest.raises(ApiError, match="401 Unauthorized") as caught:
        users_seen(configure({"token": "wrong"}))
    assert "expired" in caught.value.hint


@pytest.fixture
def plugin(tmp_path, configure):
    def issue(**status):
        (tmp_path / "status").write_text(json.dumps(status))

    command = {"command": sys.executable, "args": ["-c", PLUGIN, str(tmp_path)], "provideClusterInfo": True}
    return configure({"exec": {**command, "env": [{"name": "EXTRA", "value": "given"}]}}), issue


@pytest.mark.parametrize(
    ("expiry", "second"), [("2000-01-01T00:00:00Z", "two"), ("2999-01-01T00:00:00Z", "one")]
)
def test_an_exec_plugin_runs_again_only_when_its_token_expires(plugin, token_of, tmp_path, expiry, second):
    config, issue = plugin
    issue(token=token_of("one"), expirationTimestamp=expiry)
    assert users_seen(config, lambda: issue(token=token_of("two"))) == ["one", second]
    info, _, extra = (tmp_path / "calls").read_text().splitlines()[0].rpartition(" ")
    assert (json.loads(info)["spec"]["cluster"]["server"], extra) == (config.server, "given")


def test_a_certificate_in_the_kubeconfig_comes_before_an_exec_plugin(configure, client_authority):
    names = ("client-certificate-data", "client-key-data")
    pems = (base64.b64encode(pem).decode() for pem in client_authority.issue("CN=carol"))
    user = {**dict(zip(names, pems, strict=True)), "exec": {"command": "false"}}
    assert users_seen(configure(user)) == ["carol"]


def test_an_exec_plugin_may_give_a_certificate(plugin, client_authority):
    config, issue = plugin
    certificate, key = client_authority.issue("CN=erin")
    issue(clientCertificateData=certificate.decode(), clientKeyData=key.decode())
    assert users_seen(config) == ["erin"]


@pytest.mark.parametrize(
    ("script", "error", "message"),
    [
        ("sleep 600", UnavailableError, "did not finish"),
        ("exit 3", SetupError, "status 3"),
        ("echo x", SetupError, "no ExecCredential"),
    ],
)
def test_a_broken_exec_plugin_is_named(configure, monkeypatch, script, error, message):
    monkeypatch.setattr(credentials, "PLUGIN_SECONDS", 2)
    with pytest.raises(error, match=message):
        users_seen(configure({"exec": {"command": "sh", "args": ["-c", script]}}))


def test_in_a_pod_a_rotated_token_is_picked_up(api_server, token_of, tmp_path, monkeypatch):
    monkeypatch.setattr(kube_config, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setattr(credentials, "_TOKEN_FILE_SECONDS", 0)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(api_server.port))
    (tmp_path / "ca.crt").write_bytes(api_server.certificate.read_bytes())
    (tmp_path / "namespace").write_text("home")
    (tmp_path / "token").write_text(token_of("one"))
    assert load_config().namespace == "home"
    assert users_seen(load_config(), lambda: (tmp_path / "token").write_text(token_of("two"))) == [
        "one",
        "two",
    ]


def test_a_refused_token_file_is_read_again_at_once(configure, token_of, tmp_path):
    (tmp_path / "token").write_text("revoked")

    async def run():
        async with connect(configure({"tokenFile": "token"})) as client:
            with pytest.raises(ApiError):
                await who_am_i(client)
            (tmp_path / "token").write_text(token_of("fresh"))
            return await who_am_i(client)

    assert asyncio.run(run()) == "fresh"


def test_kubeconfig_files_merge_and_a_context_is_chosen(tmp_path, monkeypatch):
    first = write_kubeconfig(tmp_path / "first", {"server": "https://first.invalid"}, {}, namespace="one")
    second = tmp_path / "second"
    second.write_text(
        "current-context: other\n"
        "clusters: [{name: test, cluster: {server: 'https://second.invalid'}}]\n"
        "contexts: [{name: other, context: {cluster: test, namespace: two}}]\n"
    )
    monkeypatch.setenv("KUBECONFIG", f"{first}:{tmp_path / 'missing'}:{second}")
    assert load_config().namespace == "one"
    assert (load_config(context="other").server, load_config(context="other").namespace) == (
        "https://first.invalid",
        "two",
    )
    with pytest.raises(SetupError, match="no context named typo"):
        load_config(context="typo")


class Tunnel(socketserver.BaseRequestHandler):
    """An HTTP or SOCKS proxy that connects to the test's API server, whatever it is asked for."""

    def handle(self):
        greeting = self.request.recv(4096)
        if greeting.startswith(b"\x05"):
            self.request.sendall(b"\x05\x00")
            greeting = self.request.recv(4096)
            self.request.sendall(b"\x05\x00\x00\x01\x7f\x00\x00\x01\x00\x00")
        else:
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        self.server.asked.append(greeting)
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
            threading.Thread(target=self.copy, args=(upstream, self.request), daemon=True).start()
            self.copy(self.request, upstream)

    @staticmethod
    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)


@pytest.mark.parametrize("how", ["http", "socks5", "HTTPS_PROXY"])
def test_proxies(configure, api_server, monkeypatch, how):
    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel)
    proxy.daemon_threads, proxy.asked, proxy.upstream = True, [], api_server.port
    address = f"127.0.0.1:{proxy.server_address[1]}"
    cluster = {"server": "https://127.0.0.1:9", "proxy-url": f"{how}://{address}"}
    if how == "HTTPS_PROXY":  # which does not apply to a loopback address
        monkeypatch.setenv(how, address)
        cluster = {"server": "https://api.localhost:9", "tls-server-name": "kubernetes"}
    with running(proxy):
        assert users_seen(configure({"token": api_server.token}, **cluster)) == ["admin"]
    assert proxy.asked[0].startswith(b"\x05\x01" if how == "socks5" else b"CONNECT ")


@pytest.mark.parametrize(
    ("host", "proxied"),
    [
        ("192.0.2.7", False),
        ("198.51.100.7", True),
        ("127.0.0.1", False),
        ("a.inside.invalid", False),
        ("a.invalid", True),
    ],
)
def test_no_proxy_takes_networks_and_domains(monkeypatch, host, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", ".inside.invalid, 192.0.2.0/24")
    assert bool(proxy_for(ClusterConfig({"server": f"https://{host}:6443"}, {}))) == proxied


def test_a_missing_permission_is_reported_as_one(cluster, repo, server, token_of, tmp_path):
    cluster.kubeconfig = write_kubeconfig(tmp_path / "limited", server, {"token": token_of("limited")})
    for namespace, resources in ((cluster.name, "configmaps"), (f"{cluster.name}-state", "secrets,leases")):
        if namespace != cluster.name:
            cluster.kubectl("create", "namespace", namespace)
        cluster.kubectl(
            "create",
            "role",
            "r",
            "-n",
            namespace,
            "--verb=get,create,update,patch",
            f"--resource={resources}",
        )
        cluster.kubectl(
            "create",
            "rolebinding",
            "r",
            "-n",
            namespace,
            "--role=r",
            f"--serviceaccount={cluster.name}:limited",
        )
    repo.write({"s.yaml": secret("s", a="b"), **{f"{n}.yaml": config_map(f"map-{n}") for n in range(6)}})
    result = cluster.sync(repo, "--state-namespace", f"{cluster.name}-state", status=1)
    assert list(actions(result).values()) == ["created"] * 6 + ["failed"]
    assert '403 Forbidden\n  secrets "s" is forbidden' in result.err


@pytest.mark.parametrize(
    "cluster",
    [
        {"server": "https://127.0.0.1:PORT"},
        {"server": "https://[::1:6443"},
        {"server": "https://user:canary@127.0.0.1:9"},
        {"proxy-url": "socks5://127.0.0.1"},
        {"insecure-skip-tls-verify": "false"},
    ],
    ids=str,
)
def test_a_malformed_cluster_entry_is_refused(tmp_path, cluster):
    with pytest.raises(SetupError, match="the kubeconfig's") as caught:
        load_config(write_kubeconfig(tmp_path / "config", {"server": "https://127.0.0.1:9"} | cluster, {}))
    assert "canary" not in str(caught.value)
