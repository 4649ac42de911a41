"""Files as the early 3.x releases laid them out. conda-forge has no build of those, so they are made here."""

import base64
import hashlib
import json
import os

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.support.sops import Sops, decrypt
from tests.support.tools import OLDER_SOPS, call

LAYOUT = """\
# a comment in clear
name_unencrypted: visible
list:
-   password: {value}
sops:
    kms: []
    gcp_kms: null
    azure_kv: []
    lastmodified: {written}
    mac: {mac}
    pgp: []
    age:
    -   recipient: {recipient}
        enc: {wrapped}
    field_of_a_later_release: 1
    version: 3.0.0
"""


@pytest.mark.parametrize("iv_bytes", [12, 32])
@pytest.mark.parametrize(
    ("written", "signed"),
    [
        ("'2018-01-02T03:04:05Z'", "2018-01-02T03:04:05Z"),
        ("2018-01-02T03:04:05Z", "2018-01-02T03:04:05Z"),
        ("'2018-01-02T03:04:05.25+00:00'", "2018-01-02T03:04:05Z"),
        ("2018-01-02T03:04:05+02:00", "2018-01-02T03:04:05+02:00"),
    ],
)
def test_reads_the_old_layout(sops, programs, age_key, iv_bytes, written, signed):
    data_key = os.urandom(32)

    def seal(text, context):
        iv = os.urandom(iv_bytes)
        sealed = AESGCM(data_key).encrypt(iv, text.encode(), context.encode())
        data, iv, tag = (base64.b64encode(part).decode() for part in (sealed[:-16], iv, sealed[-16:]))
        return f"ENC[AES256_GCM,data:{data},iv:{iv},tag:{tag},type:str]"

    encrypted = LAYOUT.format(
        value=seal("hunter2", "list:password:"),
        written=written,
        mac=seal(hashlib.sha512(b"visiblehunter2").hexdigest().upper(), signed),
        recipient=age_key.recipient,
        wrapped=json.dumps(call("age", "--armor", "-r", age_key.recipient, stdin=data_key).decode()),
    ).encode()
    oldest = Sops(sops.folder, programs[OLDER_SOPS[0]] / "sops")
    plaintext = decrypt(encrypted, age_key.file).data
    assert b"password: hunter2" in plaintext
    assert plaintext == oldest.decrypt(encrypted, "file.yaml", age_key.file)
