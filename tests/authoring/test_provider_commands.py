"""The commands with each provider's flag. gpg and Vault are real; the clouds are stand-ins."""
# ruff: noqa: F811

from pathlib import Path

import pytest
from click.testing import CliRunner

from keyhaul.cli.root import root
from tests.support import aws as amazon
from tests.support import gcp as google
from tests.support.key_services import aws, moto, only_loopback, setenv  # noqa: F401
from tests.support.pgp import gnupg_home
from tests.support.sops import CANARY, PLAIN
from tests.support.vault import ROOT_TOKEN, vault_server
from tests.support.wrapping import block_of, opened_by_sops

FILE = Path("a.yaml")


@pytest.fixture(autouse=True)
def clear_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FILE.write_bytes(PLAIN)


def run(*arguments):
    result = CliRunner().invoke(root, [*arguments, str(FILE)])
    assert result.exit_code == 0, result.output
    assert CANARY.encode() not in FILE.read_bytes()
    return FILE.read_bytes()


def test_kms(aws, setenv):
    setenv(amazon.STATIC)
    file = run("encrypt", "-i", "--kms", arn := aws.new_key(), "--encryption-context", "team:a")
    assert [(each["arn"], each["context"]) for each in block_of(file)["kms"]] == [(arn, {"team": "a"})]
    assert opened_by_sops(file) == PLAIN


def test_gcp_kms(setenv):
    with google.Gcp() as server:
        setenv(server.env, GOOGLE_OAUTH_ACCESS_TOKEN=google.TOKEN)
        file = run("encrypt", "-i", "--gcp-kms", google.KEY)
        assert block_of(file)["gcp_kms"][0]["resource_id"] == google.KEY
        assert opened_by_sops(file) == PLAIN


def test_vault(tmp_path_factory, setenv):
    with vault_server(tmp_path_factory.mktemp("vault")) as vault:
        setenv(VAULT_ADDR=vault.url, VAULT_TOKEN=ROOT_TOKEN)
        file = run("encrypt", "-i", "--hc-vault-transit", f"{vault.url}/v1/team/transit/keys/sops")
        assert block_of(file)["hc_vault"][0]["engine_path"] == "team/transit"
        assert opened_by_sops(file) == PLAIN


@pytest.fixture(scope="module")
def people(isolated):
    with gnupg_home() as home:
        yield home, home.generate("ann").fingerprint, home.generate("bob").fingerprint


@pytest.fixture
def for_both(people, setenv):
    home, ann, bob = people
    setenv(home.env)
    return run("encrypt", "-i", "--pgp", f"{ann},{bob}")


def test_pgp(people, for_both):
    assert [each["fp"] for each in block_of(for_both)["pgp"]] == list(people[1:])
    assert opened_by_sops(for_both) == PLAIN


def test_edit_with_pgp(for_both, setenv):
    setenv(SOPS_EDITOR=f"sed -i s/{CANARY}/new/")
    file = run("edit")
    assert block_of(file)["pgp"] == block_of(for_both)["pgp"]
    assert opened_by_sops(file) == b"password: new\n"


def test_rekey_with_pgp(people, for_both):
    Path(".sops.yaml").write_text(f"creation_rules:\n- pgp: '{people[1]}'\n")
    file = run("rekey")
    (entry,) = block_of(file)["pgp"]
    assert entry["fp"] == people[1]
    assert entry["enc"] != block_of(for_both)["pgp"][0]["enc"]
    assert file.splitlines()[0] != for_both.splitlines()[0]
    assert opened_by_sops(file) == PLAIN
