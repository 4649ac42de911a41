"""Seals a small file for any recipients, and shows it to the real sops."""

import os
import tempfile
from pathlib import Path

import yaml

from keyhaul.authoring.wrapping import Wrapper
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.sops.container import Format
from keyhaul.secrets.sops.encrypt import seal
from keyhaul.secrets.sops.recipients import Recipient
from keyhaul.yamlio.tree import MapEntry, Mapping
from tests.support.sops import CANARY, Sops


def sealed(*groups, threshold=0, keys=(), **options) -> bytes:
    recipients = [
        [Recipient.recognise(each) if isinstance(each, str) else each for each in group] for group in groups
    ]
    data_key = os.urandom(32)
    with Keyring(keys, **options) as keyring:
        block = Wrapper(keyring).key_block(recipients, threshold, data_key)
    block["unencrypted_suffix"] = "_unencrypted"
    return seal(Format.YAML, [Mapping([MapEntry("password", CANARY, 1)], 1)], block, data_key)


def opened_by_sops(file: bytes, **env) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        variables = {name: str(value) for name, value in env.items()}
        return Sops(Path(folder))._run("decrypt", file, "file.yaml", (), variables)


def block_of(file: bytes) -> dict:
    return yaml.safe_load(file)["sops"]


def layout(file: bytes):
    """The metadata's fields in their order, without the values."""

    def shape(value):
        if isinstance(value, dict):
            return [(name, shape(child)) for name, child in value.items()]
        return list(map(shape, value)) if isinstance(value, list) else type(value)

    return shape(block_of(file))
