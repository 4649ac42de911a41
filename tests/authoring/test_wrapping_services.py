"""Files sealed for key services. Vault is real; the clouds are stand-ins."""
# ruff: noqa: F811

import pytest

from keyhaul.authoring.wrapping import Wrapper
from keyhaul.errors import InputError, SetupError, UnavailableError
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.provider import KeyMissError, WrappedKey
from keyhaul.secrets.keys.services.gcp import crc32c
from keyhaul.secrets.sops.recipients import Recipient
from tests.support import aws as amazon
from tests.support import azure as microsoft
from tests.support import gcp as google
from tests.support.key_services import aws, moto, only_loopback, setenv, sops  # noqa: F401
from tests.support.sops import PLAIN, decrypt, failure
from tests.support.stand_in import SILENCE, Answer, StandIn, self_signed
from tests.support.vault import ROOT_TOKEN, vault_server
from tests.support.wrapping import block_of, layout, opened_by_sops, sealed


def test_kms(aws, sops, setenv):
    setenv(amazon.STATIC)
    file = sealed([arn := aws.new_key()])
    assert opened_by_sops(file) == PLAIN
    assert layout(file) == layout(sops.encrypt(kms=arn))


def test_kms_with_a_role_a_context_and_a_profile(aws, sops, home):
    (home / ".aws").mkdir()
    (home / ".aws/credentials").write_text("[team]\naws_access_key_id=AKIATEAM\naws_secret_access_key=x\n")
    entry = {
        "arn": aws.new_key(),
        "role": amazon.ROLE,
        "context": {"z": "1", "a": "2"},
        "aws_profile": "team",
    }
    file = sealed([Recipient.kms(**entry)])
    (assumed,), (encrypted,) = aws.calls("AssumeRole"), aws.calls("Encrypt")
    assert (amazon.signer(assumed)[0], assumed.form["RoleArn"]) == ("AKIATEAM", amazon.ROLE)
    assert amazon.signer(encrypted)[0] != "AKIATEAM"
    assert encrypted.json["EncryptionContext"] == entry["context"]
    assert opened_by_sops(file) == decrypt(file).data == PLAIN
    assert layout(file) == layout(sops.encrypt(key_groups=[{"kms": [entry]}]))


def test_kms_retries_and_names_the_missing_right(aws, setenv):
    setenv(amazon.STATIC)
    arn, faults = aws.new_key(), [amazon.refusal("ThrottlingException")]
    aws.fault = lambda _: faults and faults.pop()
    assert decrypt(sealed([arn])).data == PLAIN
    assert len(aws.calls("Encrypt")) == 2
    aws.fault = lambda _: amazon.refusal("AccessDeniedException")
    assert "allow kms:Encrypt" in failure(SetupError, sealed, [arn])
    assert "not the ARN" in failure(InputError, sealed, ["arn:aws:kms:s3:1:key/a"])


@pytest.fixture
def gcp(setenv):
    with google.Gcp() as server:
        setenv(server.env, GOOGLE_OAUTH_ACCESS_TOKEN=google.TOKEN)
        yield server


def test_gcp(gcp, sops):
    file = sealed([google.KEY])
    assert opened_by_sops(file) == PLAIN
    assert layout(file) == layout(sops.encrypt(gcp_kms=google.KEY))
    gcp.fault = lambda _: google.refusal(403, "PERMISSION_DENIED")
    assert "cryptoKeyEncrypter" in failure(SetupError, sealed, [google.KEY])


@pytest.mark.parametrize("damage", [{"ciphertext": "AAAA"}, {"verifiedPlaintextCrc32c": False}])
def test_gcp_checksums(gcp, damage):
    assert crc32c(b"123456789") == 0xE3069283  # the algorithm's check value
    gcp.fault = lambda request: Answer(gcp.answer(request).body | damage)
    assert "fails its checksum" in failure(UnavailableError, sealed, [google.KEY])


def test_an_outage_is_found_once_for_encrypting_and_decrypting(gcp):
    file, recipient = sealed([google.KEY]), Recipient.recognise(google.KEY)
    gcp.requests.clear()
    gcp.fault = lambda _: SILENCE
    with Keyring(attempt_seconds=0.5) as keyring:
        for _ in range(3):
            assert "gave no answer" in failure(UnavailableError, Wrapper(keyring).wrap, recipient, bytes(32))
        with pytest.raises(KeyMissError, match="gave no answer"):
            keyring.unwrap(WrappedKey("gcp_kms", block_of(file)["gcp_kms"][0]))
    assert len(gcp.requests) <= 1


@pytest.fixture
def azure(setenv, tmp_path):
    from azure.keyvault.keys._shared import http_challenge_cache

    http_challenge_cache.clear()
    with microsoft.Azure(self_signed(tmp_path / "certificate.pem", *microsoft.HOSTS)) as server:
        setenv(server.env, server.managed_env)
        yield server


def test_azure(azure, sops):
    file = sealed([microsoft.KEY])
    assert not [each for each in azure.requests if each.method == "GET" and "/keys/" in each.path]
    assert opened_by_sops(file) == decrypt(file).data == PLAIN
    assert layout(file) == layout(sops.encrypt(azure_keyvault=microsoft.KEY))
    azure.requests.clear()
    assert "gets no token" in failure(SetupError, sealed, ["https://login.test/keys/sops/1"])
    assert azure.requests == []


def test_azure_looks_a_missing_version_up_once(azure):
    url, _, version = microsoft.KEY.rpartition("/")
    assert block_of(file := sealed([url]))["azure_kv"][0]["version"] == version
    assert decrypt(file).data == PLAIN
    azure.requests.clear()
    with Keyring() as keyring:
        for _ in range(3):
            Wrapper(keyring).wrap(Recipient.recognise(url), bytes(32))
    assert [each.method for each in azure.requests if "/keys/" in each.path] == ["GET", *["POST"] * 3]
    azure.fault = lambda request: "/keys/" in request.path and Answer(status=403)
    assert "may not look up the key's version" in failure(SetupError, sealed, [url])


def test_vault(tmp_path, sops, setenv):
    with vault_server(tmp_path) as vault:
        key = f"{vault.url}/v1/team/transit/keys/sops"
        setenv(VAULT_ADDR=vault.url, VAULT_TOKEN=ROOT_TOKEN)
        file = sealed([key])
        assert layout(file) == layout(sops.encrypt(hc_vault_transit_uri=key))
        setenv(VAULT_TOKEN=vault.token("decrypt"))
        assert opened_by_sops(file) == PLAIN
        assert "`update` on team/transit/encrypt/sops" in failure(SetupError, sealed, [key])


def test_a_rule_cannot_send_the_vault_token_elsewhere(setenv):
    setenv(VAULT_TOKEN=ROOT_TOKEN, SOPS_HC_VAULT_ALLOWLIST="all")
    with StandIn() as server:
        assert "gets no token" in failure(SetupError, sealed, [f"{server.url}/v1/transit/keys/sops"])
        setenv(VAULT_ADDR=server.url)
        assert "engine_path" in failure(InputError, sealed, [f"{server.url}/v1/auth/token/keys/sops"])
        assert server.requests == []


def test_groups_of_several_providers_open_with_one_of_them_refusing(aws, gcp, age_key, setenv, sops):
    setenv(amazon.STATIC, SOPS_AGE_KEY_FILE=age_key.file)
    file = sealed([arn := aws.new_key()], [google.KEY], [age_key.recipient], threshold=2)
    groups = [
        {"kms": [{"arn": arn}]},
        {"gcp_kms": [{"resource_id": google.KEY}]},
        {"age": [age_key.recipient]},
    ]
    assert layout(file) == layout(sops.encrypt(key_groups=groups, shamir_threshold=2))
    gcp.fault = lambda _: google.refusal(403, "PERMISSION_DENIED")
    assert opened_by_sops(file) == PLAIN
