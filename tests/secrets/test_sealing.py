"""What keyhaul seals, the real sops opens."""

import json
from pathlib import Path

import pytest

from keyhaul.secrets.keys import shamir
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.sops.container import parse_sops
from keyhaul.secrets.sops.decrypt import decrypt_documents
from keyhaul.secrets.sops.encrypt import seal
from tests.support.sops import Sops
from tests.support.tools import call

CORPUS = Path(__file__).parent.parent / "corpus"
CASES = json.loads((CORPUS / "cases.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_a_file_sealed_again_reads_the_same_and_keeps_its_ciphertext(case, age_key, tmp_path):
    name, sops = case["file"], Sops(tmp_path)
    original = call("sops", "encrypt", "--age", age_key.recipient, *case["args"], name, cwd=CORPUS)
    file = parse_sops(original, name)
    data_key, _ = Keyring([age_key.file]).data_key(file.metadata.groups, file.metadata.threshold)
    documents = decrypt_documents(file, data_key, to_write_back=True)
    anew, kept = (seal(file.format, documents, file.block, data_key, *earlier) for earlier in ((), (file,)))
    assert sops.decrypt(anew, name, age_key.file) == sops.decrypt(original, name, age_key.file)
    changed = set(kept.splitlines()) ^ set(original.splitlines())
    assert [line for line in changed if b"mac" not in line and b"lastmodified" not in line] == []


@pytest.mark.parametrize(("count", "threshold"), [(2, 2), (3, 2), (5, 3)])
def test_enough_shares_give_the_secret_and_fewer_do_not(count, threshold):
    secret = bytes(range(32))
    shares = shamir.split(secret, count, threshold)
    assert shamir.combine(shares[-threshold:]) == secret
    assert shamir.combine(shares[: threshold - 1]) != secret
