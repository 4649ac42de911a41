"""A real Vault in development mode, with a transit key."""

import json
import socket
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.request import Request, urlopen

from keyhaul.programs.process import serving
from tests.support.cluster import eventually

ROOT_TOKEN = "vault-root-canary"


@dataclass(frozen=True)
class Vault:
    url: str

    def write(self, path: str, **body) -> dict:
        request = Request(f"{self.url}/v1/{path}", json.dumps(body).encode(), {"X-Vault-Token": ROOT_TOKEN})
        with urlopen(request, timeout=60) as answer:
            return json.loads(answer.read() or "{}")

    def token(self, *policies: str) -> str:
        return self.write("auth/token/create", policies=policies)["auth"]["client_token"]


@contextmanager
def vault_server(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = (
        "-dev",
        "-dev-no-store-token",
        f"-dev-root-token-id={ROOT_TOKEN}",
        f"-dev-listen-address={address}",
    )
    vault = Vault(f"http://{address}")

    def is_up():
        with suppress(OSError):
            vault.write(
                "sys/policies/acl/decrypt", policy='path "team/transit/decrypt/*" {capabilities = ["update"]}'
            )
            return True

    with serving(["vault", "server", *options], folder / "vault.log"):
        eventually(is_up)
        vault.write("sys/mounts/team/transit", type="transit")
        vault.write("team/transit/keys/sops")
        yield vault
