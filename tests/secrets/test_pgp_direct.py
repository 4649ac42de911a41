"""What gpg encrypts opens in process, and nothing that was altered does."""

import os

import pytest

from keyhaul.secrets.keys.pgp.direct import DirectKeys
from keyhaul.secrets.keys.pgp.packets import CFB_DATA, OCB_DATA, Message
from keyhaul.secrets.keys.provider import DamagedMessageError
from tests.support.pgp import gnupg_home


@pytest.fixture(scope="module")
def gnupg(isolated):
    with gnupg_home() as home:
        yield home


def opener_of(key):
    keys = DirectKeys(key.file.read_bytes())

    def opened(message):
        try:
            return keys.decrypt(Message(message), 32)
        except DamagedMessageError:
            return None

    return opened


@pytest.mark.parametrize("algorithm", ["rsa2048", "cv25519", "nistp256", "nistp384", "nistp521"])
def test_it_opens_each_mode_and_no_altered_message(gnupg, algorithm):
    key, data_key = (
        gnupg.generate(algorithm, algorithm, "--default-preference-list=AES256 ZLIB"),
        os.urandom(32),
    )
    opened = opener_of(key)
    for mode, *options in (
        (CFB_DATA,),
        (OCB_DATA, "--force-ocb"),
        (OCB_DATA, "--force-ocb", "-z0", "--cipher-algo=AES"),
    ):
        message = gnupg.encrypt(data_key, key, *options)
        assert (Message(message).packets[-1].tag, opened(message)) == (mode, data_key)
        for place in range(0, len(message), 3):
            assert opened(message[:place] + bytes([message[place] ^ 0x10]) + message[place + 1 :]) in (
                None,
                data_key,
            )
            assert opened(message[:place]) is None
        assert opened(message[:-1] + bytes([message[-1] ^ 1])) is None


def test_text_and_joined_messages_go_as_in_gpg(gnupg):
    key = gnupg.generate("text")
    opened, text = opener_of(key), gnupg.encrypt(b"one\ntwo\n", key, "--textmode")
    assert opened(text) == gnupg.gpg("--decrypt", stdin=text) == b"one\ntwo\n"
    assert opened(text + gnupg.encrypt(b"appended", key)) is None


def test_a_locked_key_is_left_to_gpg(gnupg):
    locked = gnupg.generate("locked", "rsa2048", passphrase="words")
    assert opener_of(locked)(gnupg.encrypt(bytes(32), locked)) is None
