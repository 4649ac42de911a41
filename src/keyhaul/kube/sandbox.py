"""A throwaway etcd and kube-apiserver on loopback. No kubelet runs, so no pod ever starts."""

import base64
import http.client
import json
import secrets
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from keyhaul.activity import doing
from keyhaul.errors import UnavailableError
from keyhaul.kube.config import ClusterConfig
from keyhaul.programs.catalog import find
from keyhaul.programs.process import Process, serving
from keyhaul.programs.staging import private_folder, remove_leftovers

_START_SECONDS = 120
# A socket in the private folder: on a port, etcd would give the Secrets to any local user.
_ETCD_CLIENTS, _ETCD_PEERS = "unix://etcd:2379", "unix://etcd:2380"


@dataclass(frozen=True)
class Sandbox:
    folder: Path
    port: int
    token: str = field(repr=False)
    stopped: Callable[[], AbstractContextManager[None]] = field(repr=False)
    """The API server is down for as long as the block lasts. etcd keeps the data."""

    @property
    def server(self) -> str:
        return f"https://127.0.0.1:{self.port}"

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubeconfig"

    @property
    def certificate(self) -> Path:
        return self.folder / "apiserver.crt"


@contextmanager
def sandbox(server_options: Sequence[str] = ()) -> Iterator[Sandbox]:
    """Its data is memory-backed, because it will hold decrypted Secrets."""
    etcd, apiserver = (find(name, install_missing=True) for name in ("etcd", "kube-apiserver"))
    remove_leftovers()
    servers: dict[str, Process] = {}

    def start_api_server() -> None:
        command = [apiserver, *_server_options(box), *server_options]
        servers["kube-apiserver"] = api.enter_context(serving(command, box.folder / "kube-apiserver.log"))
        _wait_until_ready(box, servers)

    @contextmanager
    def stopped() -> Iterator[None]:
        api.close()
        try:
            yield
        finally:
            start_api_server()

    with private_folder() as folder, ExitStack() as storage, ExitStack() as api:
        box = Sandbox(folder, _free_port(), secrets.token_urlsafe(), stopped)
        with doing("starting etcd and kube-apiserver"):
            _write_credentials(box)
            servers["etcd"] = storage.enter_context(serving([etcd, *_etcd_options()], folder / "etcd.log"))
            start_api_server()
            _write_kubeconfig(box)
        yield box


def _etcd_options() -> list[str]:
    return [
        "--data-dir=data",
        "--logger=zap",
        "--log-level=warn",
        "--heartbeat-interval=100",
        "--election-timeout=500",
        f"--listen-client-urls={_ETCD_CLIENTS}",
        f"--advertise-client-urls={_ETCD_CLIENTS}",
        f"--listen-peer-urls={_ETCD_PEERS}",
        f"--initial-advertise-peer-urls={_ETCD_PEERS}",
        f"--initial-cluster=default={_ETCD_PEERS}",
    ]


def _server_options(box: Sandbox) -> list[str]:
    return [
        f"--etcd-servers={_ETCD_CLIENTS}",
        f"--secure-port={box.port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=service-account.key",
        "--service-account-signing-key-file=service-account.key",
        "--service-cluster-ip-range=10.96.0.0/16",
        # With no endpoints, a webhook or an APIService then fails at once, and no cluster IP is dialled.
        "--enable-aggregator-routing=true",
        "--allow-privileged=true",
    ]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _write_credentials(box: Sandbox) -> None:
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (box.folder / "service-account.key").write_bytes(key)
    (box.folder / "tokens.csv").write_text(f"{box.token},admin,admin,system:masters\n")


def _write_kubeconfig(box: Sandbox) -> None:
    authority = base64.b64encode(box.certificate.read_bytes()).decode()
    config = ClusterConfig(
        {"server": box.server, "certificate-authority-data": authority}, {"token": box.token}
    )
    box.kubeconfig.touch(0o600)
    box.kubeconfig.write_text(json.dumps(config.as_kubeconfig(), indent=2))


def _wait_until_ready(box: Sandbox, servers: dict[str, Process]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not all(_answers(box, path) for path in ("/readyz", "/api/v1/namespaces/default")):
        ended = [name for name, process in servers.items() if process.poll() is not None]
        if ended or time.monotonic() > deadline:
            name = ended[0] if ended else "kube-apiserver"
            log = (box.folder / f"{name}.log").read_text(errors="replace")
            what = "ended while starting" if ended else f"was not ready within {_START_SECONDS} s"
            raise UnavailableError(f"{name} {what}", details=log.splitlines()[-8:])
        time.sleep(0.1)


def _answers(box: Sandbox, path: str) -> bool:
    with suppress(OSError, http.client.HTTPException):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(box.certificate)
        connection = http.client.HTTPSConnection("127.0.0.1", box.port, timeout=2, context=tls)
        try:
            connection.request("GET", path, headers={"Authorization": f"Bearer {box.token}"})
            return connection.getresponse().status == 200
        finally:
            connection.close()
    return False
