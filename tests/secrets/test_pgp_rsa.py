"""OpenSSL's RSA opens what gpg encrypts, and nothing that was altered."""

import os

import pysequoia
import pytest

from keyhaul.secrets.keys.pgp_rsa import RsaKeys
from tests.support.pgp import gnupg_home


@pytest.fixture(scope="module")
def rsa(isolated):
    with gnupg_home() as home:
        key = home.generate("rsa", "rsa2048")
        yield home, key, RsaKeys(bytes(pysequoia.Tsk.from_bytes(key.file.read_bytes())))


@pytest.mark.parametrize(
    "options", [("--force-ocb",), ("--rfc4880",), ("--force-ocb", "-z0", "--cipher-algo=AES")]
)
def test_it_opens_each_mode_and_no_altered_message(rsa, options):
    home, key, keys = rsa
    message = home.encrypt(data_key := os.urandom(32), key, *options)
    assert keys.decrypt(message) == data_key
    for place in range(0, len(message), 3):
        altered = message[:place] + bytes([message[place] ^ 0x10]) + message[place + 1 :]
        assert keys.decrypt(altered) in (None, data_key)
        assert keys.decrypt(message[:place]) is None
    assert keys.decrypt(message[:-1] + bytes([message[-1] ^ 1])) is None


def test_a_locked_key_is_left_to_gpg(rsa):
    home = rsa[0]
    locked = home.generate("locked", "rsa2048", passphrase="words")
    keys = RsaKeys(bytes(pysequoia.Tsk.from_bytes(locked.file.read_bytes())))
    assert keys.decrypt(home.encrypt(bytes(32), locked)) is None
