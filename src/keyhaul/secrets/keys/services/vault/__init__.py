"""The transit engine of Vault and OpenBao."""

import base64
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

from keyhaul.model import dig
from keyhaul.secrets.keys.provider import Cause, KeyMissError, Unwrapped, WrappedKey
from keyhaul.secrets.keys.services import Service, ServiceRoute, Setting, checked, rest
from keyhaul.secrets.keys.services.renewing import FOR_EVER, Renewing
from keyhaul.secrets.keys.services.vault.address import allowed, variable
from keyhaul.secrets.keys.trace import step, using

_SERVICE_ACCOUNT_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
_TOKEN_FILE_SECONDS = 15.0  # an agent beside us may replace the file
_CIPHERTEXT = r"vault:v\d+:[\w+/=]{1,16384}"
# The token is sent along this path, which must not lead to another of Vault's APIs.
_ENGINE = r"(?!/*(?:auth|identity|cubbyhole)(?:/|$)|(?:.*/)?sys(?:/|$))/?\w[\w.@-]*(?:/\w[\w.@-]*)*/?"


@dataclass(frozen=True, repr=False)
class _Token:
    value: str
    origin: str


class VaultTransit:
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._session = rest.new_session()
        self._tokens: Renewing[_Token] = Renewing()

    def route(self, key: WrappedKey) -> ServiceRoute:
        address = allowed(key.text("vault_address"))
        checked(key, "engine_path", _ENGINE, "the path of a secrets engine")
        checked(key, "key_name", r"\w[\w.@-]*", "the name of a key")
        if "enc" in key.fields:
            checked(key, "enc", _CIPHERTEXT, "transit ciphertext")
        return ServiceRoute(f"Vault at {address}")

    def unwrap(self, key: WrappedKey) -> Unwrapped:
        body, who = self._call(key, "decrypt", {"ciphertext": key.text("enc")})
        return Unwrapped(rest.secret_in(dig(body, "data", "plaintext"), self.route(key).name), who)

    def wrap(self, key: WrappedKey, secret: bytes) -> dict[str, str]:
        body, _ = self._call(key, "encrypt", {"plaintext": base64.b64encode(secret).decode()})
        if not re.fullmatch(_CIPHERTEXT, wrapped := str(dig(body, "data", "ciphertext")), re.ASCII):
            raise KeyMissError(f"the answer of {self.route(key).name} holds no key", cause=Cause.OTHER)
        return {"enc": wrapped}

    def _call(self, key: WrappedKey, verb: str, request: dict[str, str]) -> tuple[dict[str, Any], str]:
        address, service = allowed(key.text("vault_address")), self.route(key).name
        token = self._tokens.get(address, lambda: self._find_token(address))
        using(token.origin)
        path = f"{key.text('engine_path').strip('/')}/{verb}/{key.text('key_name')}"
        with step(service):
            answer = self._post(address, path, request, token.value)
        if answer.status_code != 200:
            raise _refusal(answer, service, token.origin, path, verb)
        return rest.body_of(answer.content), token.origin

    def _find_token(self, address: str) -> tuple[_Token, float]:
        if given := self._setting.given:
            return _token(given.data.decode("utf-8-sig", "replace"), given.origin), FOR_EVER
        for name in ("BAO_TOKEN", "VAULT_TOKEN"):
            if os.environ.get(name):
                return _token(os.environ[name], name), FOR_EVER
        if named := os.environ.get("KEYHAUL_VAULT_TOKEN_FILE"):
            return _token_in(Path(named)), _TOKEN_FILE_SECONDS
        if role := os.environ.get("KEYHAUL_VAULT_ROLE"):
            return self._log_in(address, role)
        if (usual := Path.home() / ".vault-token").exists():
            return _token_in(usual), _TOKEN_FILE_SECONDS
        raise KeyMissError(
            "no Vault token was found",
            "set VAULT_TOKEN or KEYHAUL_VAULT_ROLE, or pass sops.vault-token with --keys; "
            "on a workstation, `vault login` will do",
            Cause.NO_CREDENTIALS,
        )

    def _log_in(self, address: str, role: str) -> tuple[_Token, float]:
        using(origin := f"Kubernetes auth as {role}")
        jwt = _token_in(Path(os.environ.get("KEYHAUL_VAULT_JWT_FILE") or _SERVICE_ACCOUNT_TOKEN))
        mount = (os.environ.get("KEYHAUL_VAULT_AUTH_PATH") or "kubernetes").strip("/").removeprefix("auth/")
        with step(f"a login to Vault at {address}"):
            answer = self._post(address, f"auth/{mount}/login", {"role": role, "jwt": jwt.value})
        if answer.status_code in (400, 401, 403, 404):
            raise KeyMissError(
                f"Vault refused the service account as the role {role} at auth/{mount}",
                "check that the role exists and is bound to this service account, namespace and audience",
                Cause.ROLE_DENIED,
            )
        granted = rest.body_of(answer.content).get("auth")
        if answer.status_code != 200 or not isinstance(granted, dict):
            raise rest.other_failure(f"Vault at {address}", answer.status_code, answer.headers)
        return _token(granted["client_token"], origin), granted.get("lease_duration") or FOR_EVER

    def _post(self, address: str, path: str, body: dict[str, str], token: str = "") -> requests.Response:
        headers = {
            "X-Vault-Request": "true",
            "X-Vault-Token": token,
            "X-Vault-Namespace": variable("NAMESPACE"),
        }
        options: dict[str, Any] = {
            "json": body,
            "headers": {name: value for name, value in headers.items() if value},
            "timeout": self._setting.seconds * 2,
            "allow_redirects": False,
            **_tls_options(),
        }
        with rest.reaching(f"Vault at {address}", "VAULT_CACERT"):
            answer = self._session.post(f"{address}/v1/{path}", **options)
            if answer.status_code == 307:  # a standby names the active server, which must be allowed too
                active = allowed(answer.headers.get("Location", "").removesuffix(f"/v1/{path}"))
                answer = self._session.post(f"{active}/v1/{path}", **options)
        return answer


def connect(setting: Setting) -> Service:
    return VaultTransit(setting)


def _tls_options() -> dict[str, Any]:
    for name in ("CACERT", "CAPATH", "CLIENT_CERT", "CLIENT_KEY"):
        if variable(name) and not Path(variable(name)).exists():
            raise KeyMissError(f"VAULT_{name} names no file", cause=Cause.BAD_CREDENTIALS)
    skip = variable("SKIP_VERIFY").lower() in ("1", "t", "true")
    client = variable("CLIENT_CERT"), variable("CLIENT_KEY")
    return {
        "verify": not skip and (variable("CACERT") or variable("CAPATH") or True),
        "cert": client if all(client) else None,
    }


def _token(text: str, origin: str) -> _Token:
    return _Token(rest.clean_token(text, origin), origin)


def _token_in(path: Path) -> _Token:
    try:
        return _token(path.read_text("utf-8-sig", "replace"), str(path))
    except OSError as error:
        raise KeyMissError(f"cannot read {path}: {error.strerror}", cause=Cause.NO_CREDENTIALS) from None


def _refusal(answer: requests.Response, service: str, who: str, path: str, verb: str) -> KeyMissError:
    # Vault's errors have no codes.
    said = str(rest.body_of(answer.content).get("errors"))
    match answer.status_code:
        case 403 if "invalid token" in said:
            return KeyMissError(
                f"the token from {who} has expired or is not valid",
                "replace the token; on a workstation, `vault login` does that",
                Cause.EXPIRED,
            )
        case 403:
            hint = f"give it a policy with `update` on {path}, and check that it has not expired"
            return KeyMissError(f"the token from {who} may not {verb} with this key", hint, Cause.DENIED)
        case 400 | 404 if answer.status_code == 404 or "not found" in said:
            hint = "check the engine's path, the key's name and VAULT_NAMESPACE"
            return KeyMissError(f"{service} has no such key", hint, Cause.NOT_FOUND)
        case 400 if "too old" in said:
            hint = "lower the key's min_decryption_version, then encrypt the file again"
            return KeyMissError("this version of the key has been retired", hint, Cause.DISABLED)
        case 400:
            return rest.bad_request(service, verb)
        case 503 if "sealed" in said:
            return KeyMissError(f"{service} is sealed", "run `vault operator unseal`", Cause.UNREACHABLE)
    return rest.other_failure(service, answer.status_code, answer.headers)
