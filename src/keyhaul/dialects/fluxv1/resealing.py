"""Gives commands SOPS files that open, with a throwaway key, to stand-ins. No real key is used for that."""

import secrets

import pyrage

from keyhaul.secrets.keys.age.recipients import AgeRecipients
from keyhaul.secrets.keys.provider import WrappedKey
from keyhaul.secrets.sops.container import SopsFile
from keyhaul.secrets.sops.encrypt import seal
from keyhaul.secrets.sops.selection import RULE_NAMES
from keyhaul.secrets.stand_in import stand_in_documents


class Resealer:
    def __init__(self) -> None:
        identity = pyrage.x25519.Identity.generate()
        self.age_key, self._data_key = str(identity), secrets.token_bytes(32)
        entry = {"recipient": str(identity.to_public())}
        self._keys = {"age": [entry | AgeRecipients().wrap(WrappedKey("age", entry), self._data_key)]}

    def resealed(self, file: SopsFile) -> bytes:
        rule = {name: file.block[name] for name in (*RULE_NAMES, "mac_only_encrypted") if name in file.block}
        return seal(file.format, stand_in_documents(file), self._keys | rule, self._data_key)
