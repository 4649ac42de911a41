"""Mutated input for each parser of ours gets a result or a typed error, which quotes no secret."""

import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from keyhaul.build.field_paths import jq_paths, pointer_path, unsupported_jq
from keyhaul.build.godotenv import parse_godotenv
from keyhaul.dialects.helm.release import ValuesSource
from keyhaul.dialects.helm.values import merge_values
from keyhaul.secrets.git_crypt import parse_keys
from keyhaul.secrets.git_secret import HiddenFiles
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.sops.container import parse_sops
from keyhaul.secrets.sops.creation_rules import parse_config
from keyhaul.secrets.sops.dotenv import format_dotenv, parse_dotenv
from keyhaul.secrets.sops.envelope import open_envelope, seal_envelope
from keyhaul.secrets.sops.ini import format_ini, parse_ini
from keyhaul.secrets.sops.yaml_writer import format_yaml
from keyhaul.yamlio.objects import dump_yaml, load_yaml, to_object
from keyhaul.yamlio.parse import parse_json, parse_yaml
from keyhaul.yamlio.scalars import sops_dialect
from keyhaul.yamlio.tree import Comment, Mapping, decode
from tests.robustness.fuzzing import CANARY, fuzz, misshapen, mutated, never_hangs
from tests.robustness.memory import MemorySnapshot

pytestmark = never_hangs

FIXTURES = Path(__file__).parent.parent / "fixtures"
YAML = f"""\
# above
base: &a {{one: 1, two: [2.5, true, ~]}}  # beside
merged:
  <<: *a
  # inside
  password: {CANARY}
list:
  - "quoted {CANARY}"  # after an item
  # between
  - when: 2024-01-02T03:04:05Z
    text: |
      first # no comment
      {CANARY}
  - >-
    folded
# below
---
open_unencrypted: 0x1F
"""
JSON = json.dumps({"password": CANARY, "list": [1, 2.5, None, True, {"é": "😀\n"}]}, indent=1)
DOTENV = f"# note\nA={CANARY}\nexport B=\"x $A ${{A}}\\n\"\nC='y' # beside\nD=\n"
INI = (
    f'; note\ntop = 1\n[one] # beside\nkey = {CANARY} ; why\n`a=b`: "x"\nlong = """a\nb"""\nnext = a\\\n b\n'
)
PLAINTEXTS = {"a.yaml": YAML, "a.json": JSON, "a.env": DOTENV, "a.ini": INI, "a.bin": CANARY}


def text_of(data):
    return data.decode(errors="surrogateescape")


def read_yaml(data):
    trees = parse_yaml(decode(data), sops_dialect, keep_comments=True)
    format_yaml([tree for tree in trees if isinstance(tree, Mapping)])
    dump_yaml(load_yaml(data)).encode()


def read_json(data):
    dump_yaml([to_object(parse_json(decode(data)))]).encode()


def read_dotenv(data):
    format_dotenv(parse_dotenv(text_of(data)))


def read_ksops_dotenv(data):
    parse_godotenv(text_of(data))


def read_ini(data):
    format_ini(parse_ini(text_of(data)))


def read_set_path(data):
    path, _, value = data.decode(errors="replace").partition("=")
    source = ValuesSource("Secret", "shop", "values", "key", target_path=path)
    merge_values({"a": {"list": [1]}, "flat": 1}, [(source, value)])


def read_field_path(data):
    text = data.decode(errors="replace")
    assert jq_paths(text) or unsupported_jq(text)
    pointer_path(text)


def read_mapping(data):
    hidden = (FIXTURES / "git-secret/app/config.secret").read_bytes()
    files = {".gitsecret/paths/mapping.cfg": data, ".gitsecret/keys/pubring.kbx": data}
    found = HiddenFiles(MemorySnapshot(files | {"app/config.secret": hidden, "app/empty.enc": hidden}))
    assert found.in_folder("app")["config"] == "config.secret"
    found.in_folder("")
    found.users()


TEXT_PARSERS = {
    read_yaml: [YAML],
    read_json: [JSON],
    read_dotenv: [DOTENV],
    read_ksops_dotenv: [DOTENV],
    read_ini: [INI],
    read_set_path: [f"a.list[2].b\\.c={CANARY}", f"x={{1,{CANARY}}},y[0][1]=null", f"a='{CANARY}'"],
    read_field_path: [
        '.spec.containers[] | select(.name == "a" and (.x | startswith("b"))) | .env[0]?',
        '.metadata.annotations["a/b"], .data."c", (.a, .b).c[-1]',
        "/spec/a~1b/0",
    ],
    read_mapping: [(FIXTURES / "git-secret/.gitsecret/paths/mapping.cfg").read_text()],
}


@pytest.mark.parametrize("read", TEXT_PARSERS)
def test_text(read):
    assert fuzz(read, [sample.encode() for sample in TEXT_PARSERS[read]], 500)["accepted"]


def test_envelope():
    cipher = AESGCM(bytes(32))
    values = [CANARY, 12, 2.5, True, Comment(CANARY)]

    def read(data):
        open_envelope(text_of(data), cipher, "a:")

    assert fuzz(read, [seal_envelope(value, cipher, "a:").encode() for value in values], 2000)["integrity"]


def opening(name, keyring):
    """With the key, with the key and no MAC check, and with stand-ins."""
    openers = [Opener(Keyring.empty(), stands_in=True), Opener(keyring, ignore_mac=True), Opener(keyring)]

    def read(data):
        for opener in openers:
            file = opener.open(opener.peel(name, data, is_pgp=False))
            assert isinstance(file.data, bytes)
            list(file.secret_values())

    return read


@pytest.mark.parametrize("name", PLAINTEXTS)
def test_sops_file(name, age_key, keyring):
    assert fuzz(opening(name, keyring), [age_key.encrypt(PLAINTEXTS[name], name)], 100)["integrity"]


def test_sops_metadata(age_key, keyring):
    file = json.loads(age_key.encrypt(JSON, "a.json"))
    block, read = file["sops"], opening("a.json", keyring)
    groups = {"key_groups": [{"age": block["age"]}], "shamir_threshold": 1, "mac_only_encrypted": False}
    by_regex = {key: value for key, value in block.items() if key not in ("age", "unencrypted_suffix")}
    samples = [block, by_regex | groups | {"encrypted_regex": ".*"}]
    outcomes = fuzz(lambda each: read(json.dumps(file | {"sops": each}).encode()), samples, 200, misshapen)
    assert outcomes["integrity"]


def test_key_service_metadata():
    """Only parsed: opening would call the addresses that the mutations make."""
    keys = {
        "kms": [{"arn": "arn:aws:kms:eu-west-1:1:key/a", "role": "r", "context": {"a": "b"}, "enc": "eA=="}],
        "gcp_kms": [{"resource_id": "projects/p/locations/l/keyRings/r/cryptoKeys/k", "enc": "eA=="}],
        "azure_kv": [{"vault_url": "https://a.invalid", "name": "k", "version": "1", "enc": "eA"}],
        "hc_vault": [{"vault_address": "https://a.invalid", "engine_path": "t", "key_name": "k", "enc": "x"}],
        "pgp": [{"fp": "A" * 40, "enc": "x"}],
    }

    def read(block):
        if file := parse_sops(json.dumps({"a": "b", "sops": block}).encode(), "a.json"):
            assert file.metadata.groups

    fuzz(read, [keys | {"lastmodified": "2024-01-02T03:04:05Z", "mac": "x", "version": "3"}], 500, misshapen)


def test_git_crypt_blob():
    (key,) = parse_keys((FIXTURES / "keys/git-crypt.key").read_bytes())
    blob = (FIXTURES / "git-crypt/app/secret.yaml").read_bytes()
    clear = (FIXTURES / "clear/app/secret.yaml").read_bytes()

    def read(data):
        assert key.decrypt(data) in (clear, None)

    assert key.decrypt(blob) == clear
    fuzz(read, [blob], 1000)


def test_git_crypt_key():
    def read(data):
        for key in parse_keys(data):
            key.decrypt(bytes(40))

    assert fuzz(read, [file.read_bytes() for file in sorted(FIXTURES.glob("keys/*.key"))], 1000)["integrity"]


def reshaped_or_mutated(chance, data):
    if chance.random() < 0.5:
        return mutated(chance, data)
    return json.dumps(misshapen(chance, *load_yaml(data))).encode()


def test_sops_config(age_key):
    config = f"""\
stores: {{yaml: {{indent: 2}}}}
creation_rules:
  - path_regex: ^prod/.*\\.yaml$
    encrypted_regex: ^(data|stringData)$
    shamir_threshold: 2
    key_groups:
      - age: [{age_key.recipient}]
        merge: [{{pgp: [{"A" * 40}]}}]
      - kms: [{{arn: "arn:aws:kms:eu-west-1:1:key/a", role: r, context: {{a: b}}}}]
        gcp_kms: [{{resource_id: projects/p/locations/l/keyRings/r/cryptoKeys/k}}]
        azure_keyvault: [{{vaultUrl: "https://a.invalid", key: k, version: "1"}}]
        hc_vault: ["https://a.invalid/v1/transit/keys/k"]
  - age: {age_key.recipient}
    kms: arn:aws:kms:eu-west-1:1:key/a+arn:aws:iam::1:role/r
    azure_keyvault: https://a.invalid/keys/k/1
    hc_vault_transit_uri: https://a.invalid:8200/v1/transit/keys/k
    mac_only_encrypted: true
"""

    def read(data):
        parsed = parse_config(data, ".sops.yaml")
        parsed.rule_for("prod/a.yaml")
        parsed.rule_for("other")

    assert fuzz(read, [config.encode()], 300, reshaped_or_mutated)["invalid-input"]
