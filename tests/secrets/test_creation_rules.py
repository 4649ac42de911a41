"""Each .sops.yaml is given to the real sops too, and what it writes is the reference."""

import subprocess

import pytest

from keyhaul.errors import InputError
from keyhaul.secrets.keys.provider import WrappedKey
from keyhaul.secrets.sops.container import parse_sops
from keyhaul.secrets.sops.creation_rules import Configs, config_on_disk, parse_config
from keyhaul.secrets.sops.recipients import Recipient
from keyhaul.secrets.sops.selection import DEFAULT_RULE, leaves_of
from keyhaul.source.folder import FolderSnapshot
from tests.support.keys import AgeKey

PLAIN = "a: one\nb_x: two\n# mark\nc: [three]\nd: {a: four, e: ''}\n"
ARN, ROLE = "arn:aws:kms:eu-west-1:123456789012:key/k", "arn:aws:iam::123456789012:role/r"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return {f"${name}": AgeKey.generate(folder / name).recipient for name in "ABC"}


def with_sops(repo, keys, config):
    for name, recipient in keys.items():
        config = config.replace(name, recipient)
    repo.write({".sops.yaml": config, "app/s.yaml": PLAIN})
    done = subprocess.run(
        ["sops", "encrypt", "s.yaml"], cwd=repo.path / "app", capture_output=True, timeout=60
    )
    return parse_sops(done.stdout, "s.yaml") if done.returncode == 0 else None


def rules(*items):
    return "creation_rules:\n" + "".join(f"- {{{item}}}\n" for item in items)


@pytest.mark.parametrize(
    "config",
    [
        rules("age: '$A, $B,'"),
        rules("age: [$A, '$B,$C'], unknown: 1, shamir_threshold: 5"),
        rules("path_regex: '^s', age: $A", "path_regex: '^app/[[:lower:]]', age: $B", "age: $C"),
        rules("age: $A", "path_regex: '(', age: $B"),
        rules("path_regex: other, age: nonsense", "age: $A"),
        rules("age: $C, key_groups: [{age: [$A], merge: [{age: [$B, $A]}]}]"),
        rules("key_groups: [{age: [$A]}, {age: [$B]}, {age: [$C]}]"),
        rules("shamir_threshold: 2, key_groups: [{age: [$A]}, {age: [$B]}, {age: [$C]}]"),
        rules("age: $A, encrypted_regex: '^a$', mac_only_encrypted: yes"),
        rules("age: $A, unencrypted_regex: '^d$'"),
        rules("age: $A, encrypted_suffix: _x"),
        rules("age: $A, unencrypted_suffix: _x, encrypted_regex: ''"),
        rules("age: $A, encrypted_comment_regex: mark"),
        rules("age: $A, unencrypted_comment_regex: mark"),
        "base: &base {age: $A, encrypted_suffix: 1.10}\n" + rules("age: $B, <<: *base"),
        "\ufeffcreation_rules:\r\n- age: >-\r\n    $A,\r\n    $B\r\n",
    ],
)
def test_a_rule_is_what_sops_encrypts_with(repo, keys, config):
    written = with_sops(repo, keys, config)
    rule = config_on_disk(repo.path / "app").rule_for(str(repo.path / "app/s.yaml"))
    assert rule == Configs(FolderSnapshot(repo.path)).nearest("app").rule_for("app/s.yaml")
    metadata = written.metadata
    assert rule.groups == tuple(tuple(map(Recipient.of, group)) for group in metadata.groups)
    assert (rule.threshold, rule.mac_only_encrypted) == (metadata.threshold, metadata.mac_only_encrypted)
    assert (rule.selection or DEFAULT_RULE) == metadata.rule
    leaves = list(leaves_of(written.documents[0], metadata.rule))
    assert [leaf.selected for leaf in leaves] == [leaf.value.startswith("ENC[") for leaf in leaves]
    assert len(leaves) == 4


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (rules("path_regex: '*.yaml', age: $A", "age: $A"), "path_regex does not compile"),
        (rules("path_regex: '(?!x)', age: $A"), "path_regex does not compile"),
        (rules("age: $A, encrypted_regex: a, encrypted_suffix: b"), "cannot be used with"),
        (rules("age: '$A $B'"), "not an age recipient"),
        (rules("age: $Aq"), "not an age recipient"),
        (rules("age: [1]"), "neither text nor a list"),
        (rules("age: $A, age: $B"), "given twice"),
        (rules("age: $A", "path_regex: [a]"), "is not text"),
        (rules("key_groups: [{age: $A}]"), "is not a list"),
        (rules("key_groups: [{age: [$A]}, {}]"), "group is empty"),
        (rules("shamir_threshold: 3, key_groups: [{age: [$A]}, {age: [$B]}]"), "between 2 and"),
        (rules("shamir_threshold: 1, key_groups: [{age: [$A]}, {age: [$B]}]"), "between 2 and"),
        (rules("age: $A, shamir_threshold: '2'"), "whole number"),
        ("creation_rules: {age: $A}", "is not a list"),
        ("creation_rules: [", "not valid YAML"),
    ],
)
def test_what_sops_refuses_is_refused(repo, keys, config, cause):
    assert with_sops(repo, keys, config) is None
    with pytest.raises(InputError, match=cause) as caught:
        Configs(FolderSnapshot(repo.path)).nearest("app").rule_for("app/s.yaml")
    assert caught.value.file == ".sops.yaml"
    assert caught.value.line


def test_the_nearest_file_alone_counts(repo):
    repo.write(
        {".sops.yaml": rules("pgp: AA"), "a/.sops.yaml": rules("path_regex: ^b/, pgp: BB"), "a/b/f": ""}
    )
    config = Configs(FolderSnapshot(repo.path)).nearest("a/b")
    assert str(config.rule_for("a/b/f").groups[0][0]) == "pgp BB"
    assert config.rule_for("a/f") is None


def test_every_provider_in_both_spellings():
    flat = (
        f"pgp: AB CD, kms: '{ARN}+{ROLE}', aws_profile: p, gcp_kms: [projects/p], hckms: ['r:u'], "
        "azure_keyvault: 'https://v.invalid/keys/k/1', hc_vault_transit_uri: 'https://h.invalid/v1/a/b/keys/k'"
    )
    grouped = (
        f"key_groups: [{{pgp: [ABCD], kms: [{{arn: '{ARN}', role: '{ROLE}', aws_profile: p}}], "
        "gcp_kms: [{resource_id: projects/p}], hckms: [{key_id: 'r:u'}], "
        "azure_keyvault: [{vaultUrl: 'https://v.invalid', key: k, version: 1}], "
        "hc_vault: ['https://h.invalid/v1/a/b/keys/k']}]"
    )
    config = parse_config((rules(flat, grouped) + "stores: {yaml: {indent: 2}}").encode(), ".sops.yaml")
    assert config.indents == {"yaml": 2}
    for rule in config.rules:
        assert {key.provider: key.fields for key in rule.groups[0]} == {
            "pgp": {"fp": "ABCD"},
            "kms": {"arn": ARN, "role": ROLE, "aws_profile": "p"},
            "gcp_kms": {"resource_id": "projects/p"},
            "hckms": {"key_id": "r:u"},
            "azure_kv": {"vault_url": "https://v.invalid", "name": "k", "version": "1"},
            "hc_vault": {"vault_address": "https://h.invalid", "engine_path": "a/b", "key_name": "k"},
        }


@pytest.mark.parametrize(
    ("text", "provider", "fields", "other"),
    [
        (
            "ssh-ed25519 AAAAC3 me@here",
            "age",
            {"recipient": "ssh-ed25519 AAAAC3"},
            {"recipient": "ssh-ed25519 AAAAC4"},
        ),
        ("0x" + "ab" * 8, "pgp", {"fp": "CD" * 12 + "AB" * 8}, {"fp": "AB" * 8 + "CD" * 12}),
        (f"{ARN}+{ROLE}", "kms", {"arn": ARN, "role": ROLE}, {"role": ""}),
        (
            "projects/p/cryptoKeys/k",
            "gcp_kms",
            {"resource_id": "projects/p/cryptoKeys/k"},
            {"resource_id": "k"},
        ),
        (
            "https://v.invalid/keys/k",
            "azure_kv",
            {"vault_url": "https://v.invalid", "name": "k", "version": "7"},
            {"name": "k2"},
        ),
        (
            "http://h.invalid/v1/t/keys/k",
            "hc_vault",
            {"vault_address": "http://h.invalid", "engine_path": "t", "key_name": "k"},
            {"engine_path": "u"},
        ),
    ],
)
def test_a_flag_is_recognised_and_compared(text, provider, fields, other):
    assert Recipient.recognise(text).matches(WrappedKey(provider, fields))
    assert not Recipient.recognise(text).matches(WrappedKey(provider, fields | other))


def test_a_context_in_the_rule_must_be_in_the_file():
    rule = parse_config(
        rules(f"key_groups: [{{kms: [{{arn: '{ARN}', context: {{a: 1}}}}]}}]").encode(), "f"
    ).rules[0]
    assert rule.groups[0][0].matches(WrappedKey("kms", {"arn": ARN, "context": {"a": "1"}}))
    assert not rule.groups[0][0].matches(WrappedKey("kms", {"arn": ARN}))


def test_a_private_key_given_as_a_recipient_is_not_quoted(age_key):
    private = age_key.file.read_text().split()[-1]
    with pytest.raises(InputError) as caught:
        Recipient.recognise(private)
    assert private not in f"{caught.value} {caught.value.hint}"
