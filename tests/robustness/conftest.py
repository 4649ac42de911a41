import pytest

from keyhaul.secrets.keys.keyring import Keyring


@pytest.fixture(scope="module")
def keyring(age_key):
    with Keyring([age_key.file]) as keys:
        yield keys
