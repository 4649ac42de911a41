"""Writes SOPS files. The real sops would cost more than the rest of a step; a test has it read these."""

import hashlib
import os
import re
from base64 import b64encode

import yaml
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.support.keys import AgeKey
from tests.support.tools import call

_SECRET_FIELDS = "^(data|stringData|values|inputs)$"
_TIME = "2026-01-01T00:00:00Z"


def as_yaml(documents: list[dict]) -> str:
    return yaml.dump_all(documents, Dumper=yaml.CSafeDumper, sort_keys=False, width=10_000)


class Sealer:
    def __init__(self, age_key: AgeKey) -> None:
        self._age_data_key = os.urandom(32)
        wrapped = call("age", "--armor", "--recipient", age_key.recipient, stdin=self._age_data_key)
        self._for_age = {"age": [{"recipient": age_key.recipient, "enc": wrapped.decode()}]}
        self.in_vault: dict[str, bytes] = {}
        """Each data key, by what a file has in its place."""

    def seal(self, documents: list[dict], vault: str | None = None) -> str:
        """For the age key, or else for the Vault at that address."""
        data_key, recipients = self._age_data_key, self._for_age
        if vault:
            self.in_vault[wrapped := f"vault:v1:{os.urandom(16).hex()}"] = data_key = os.urandom(32)
            where = {"vault_address": vault, "engine_path": "transit", "key_name": "sops"}
            recipients = {"hc_vault": [where | {"created_at": _TIME, "enc": wrapped}]}
        cipher, digest = AESGCM(data_key), hashlib.sha512()

        def walk(node, path):
            if isinstance(node, dict):
                return {key: walk(each, [*path, key]) for key, each in node.items()}
            if isinstance(node, list):
                return [walk(each, path) for each in node]
            digest.update(str(node).encode())
            is_secret = any(re.match(_SECRET_FIELDS, each) for each in path)
            return _envelope(cipher, node, ":".join([*path, ""])) if is_secret else node

        sealed = [walk(each, []) for each in documents]
        mac = _envelope(cipher, digest.hexdigest().upper(), _TIME)
        block = {"lastmodified": _TIME, "mac": mac, "encrypted_regex": _SECRET_FIELDS, "version": "3.10.0"}
        return as_yaml([each | {"sops": recipients | block} for each in sealed])


def _envelope(cipher: AESGCM, text: str, context: str) -> str:
    sealed = cipher.encrypt(nonce := os.urandom(32), text.encode(), context.encode())
    data, iv, tag = (b64encode(each).decode() for each in (sealed[:-16], nonce, sealed[-16:]))
    return f"ENC[AES256_GCM,data:{data},iv:{iv},tag:{tag},type:str]"
