"""Gives commands SOPS files that open with a throwaway key."""

import secrets

import pyrage

from keyhaul.secrets.keys.age.recipients import AgeRecipients
from keyhaul.secrets.keys.provider import WrappedKey
from keyhaul.secrets.sops.container import SopsFile
from keyhaul.secrets.sops.encrypt import seal
from keyhaul.secrets.sops.selection import RULE_NAMES
from keyhaul.secrets.stand_in import stand_in_documents
from keyhaul.yamlio.tree import Mapping


class Resealer:
    def __init__(self) -> None:
        identity = pyrage.x25519.Identity.generate()
        self.age_key, self._data_key = str(identity), secrets.token_bytes(32)
        self.recipient = str(identity.to_public())
        entry = {"recipient": self.recipient}
        self._keys = {"age": [entry | AgeRecipients().wrap(WrappedKey("age", entry), self._data_key)]}

    def resealed(self, file: SopsFile, documents: list[Mapping] | None = None) -> bytes:
        """With no documents it holds stand-ins, and no real key is used."""
        rule = {name: file.block[name] for name in (*RULE_NAMES, "mac_only_encrypted") if name in file.block}
        return seal(file.format, documents or stand_in_documents(file), self._keys | rule, self._data_key)
