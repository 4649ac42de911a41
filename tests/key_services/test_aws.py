import re
from datetime import UTC, datetime, timedelta

import pytest

from keyhaul.errors import NoKeyError
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.services import renewing
from tests.support.aws import ROLE, SECRET_KEY, STATIC, InstanceMetadata, action, refusal, signer, sts_refusal
from tests.support.command import keyhaul
from tests.support.key_services import copies, credential_of, miss_of, open_all, with_field
from tests.support.sops import PLAIN, decrypt, failure, open_with
from tests.support.stand_in import Answer


@pytest.mark.parametrize(("name", "text"), [("f.yaml", PLAIN), ("f.json", b'{\n\t"a": 1\n}\n')])
def test_opens_what_sops_encrypted_with_a_role_and_a_context(aws, with_kms, setenv, name, text):
    encrypted = with_kms(name=name, content=text, role=ROLE, context={"app": "shop", "tier": "1"})
    setenv(STATIC)
    file = decrypt(encrypted, name=name)
    assert file.data == text
    assert credential_of(file) == f"AWS_ACCESS_KEY_ID, as {ROLE}"
    assume, unwrap = aws.requests
    assert assume.form["RoleSessionName"].startswith("sops@")
    assert signer(unwrap)[0].startswith("ASIA")
    assert unwrap.json["EncryptionContext"] == {"app": "shop", "tier": "1"}


@pytest.mark.parametrize(("name", "text"), [("f.env", b"A=1\n"), ("f.ini", b"[s]\na = 1\n")])
def test_the_context_that_sops_loses_in_flat_files_can_be_typed_in(with_kms, setenv, name, text):
    encrypted = with_kms(name=name, content=text, context={"app": "shop"})
    setenv(STATIC)
    assert "type those in again" in miss_of(encrypted).hint
    assert decrypt(re.sub(rb"(map_app *= *)0x\w+", rb"\1shop", encrypted), name=name).data == text


def test_each_role_is_assumed_once_across_regions_and_accounts(aws, with_kms, setenv, repo):
    places = [("eu-west-1", "123456789012"), ("us-east-2", "123456789012"), ("eu-west-1", "210987654321")]
    for region, account in places:
        encrypted = with_kms(arn=aws.new_key(region, account), role=f"arn:aws:iam::{account}:role/decrypt")
        repo.write({region + account + name: data for name, data in copies(encrypted, 5).items()})
    setenv(STATIC)
    assert open_all(Keyring(), repo) == [PLAIN] * 15
    assert len(aws.calls("AssumeRole")) == 2
    assert {signer(call)[1] for call in aws.calls("Decrypt")} == {"eu-west-1", "us-east-2"}


def test_a_role_is_assumed_again_before_it_expires(aws, with_kms, setenv):
    first, second, third = copies(with_kms(role=ROLE), 3).values()
    setenv(STATIC)

    def nearly_over(request):
        if len(aws.requests) == 1:
            soon = (datetime.now(UTC) + timedelta(minutes=5)).isoformat().encode()
            return Answer(re.sub(rb"(?<=<Expiration>)[^<]+", soon, aws.answer(request).body))
        return None

    aws.fault, keyring = nearly_over, Keyring()
    assert [open_with(keyring, data).data for data in (first, second, third)] == [PLAIN] * 3
    assert len(aws.calls("AssumeRole")) == 2


def test_a_role_is_assumed_in_another_region_when_the_first_is_down(aws, with_kms, setenv):
    entries = [{"arn": aws.new_key(region), "role": ROLE} for region in ("eu-west-1", "us-east-2")]
    encrypted = with_kms({"kms": entries})
    setenv(STATIC)
    aws.fault = lambda request: signer(request)[1] == "eu-west-1" and Answer(status=503)
    assert decrypt(encrypted).decryptions[0].keys[0].key == entries[1]["arn"]


def test_the_files_profile_is_used(aws, with_kms, setenv, home):
    encrypted = with_field(with_kms(), "aws_profile", "shop")
    (home / ".aws").mkdir()
    (home / ".aws/credentials").write_text("[shop]\naws_access_key_id=AKIASHOP\naws_secret_access_key=x\n")
    setenv(STATIC)
    assert credential_of(decrypt(encrypted)) == "the profile shop"
    assert signer(aws.requests[0])[0] == "AKIASHOP"


def test_a_profile_that_is_missing_here_gives_way_with_a_warning(with_kms, setenv):
    encrypted = with_field(with_kms(), "aws_profile", "laptop")
    setenv(STATIC)
    keyring = Keyring()
    assert open_with(keyring, encrypted).data == PLAIN
    assert "aws_profile laptop" in keyring.warnings[0].message
    keyring.new_pass()
    assert keyring.warnings == []


def test_a_profile_never_prompts_for_an_mfa_code(with_kms, setenv, tmp_path):
    encrypted = with_kms()
    (tmp_path / "config").write_text(
        f"[default]\nrole_arn={ROLE}\nsource_profile=me\nmfa_serial=arn:aws:iam::123456789012:mfa/me\n"
        "[profile me]\naws_access_key_id=AKIAME\naws_secret_access_key=x\n"
    )
    setenv(AWS_CONFIG_FILE=tmp_path / "config")
    assert "MFA" in miss_of(encrypted).reason


def test_web_identity_is_exchanged_once(aws, with_kms, setenv, tmp_path, repo):
    repo.write(copies(with_kms(), 8))
    (tmp_path / "token").write_text("a.projected.token")
    setenv(AWS_ROLE_ARN=ROLE, AWS_WEB_IDENTITY_TOKEN_FILE=tmp_path / "token")
    assert open_all(Keyring(), repo) == [PLAIN] * 8
    assert [call.form["WebIdentityToken"] for call in aws.calls("AssumeRoleWithWebIdentity")] == [
        "a.projected.token"
    ]


def test_pod_identity(with_kms, setenv, tmp_path):
    encrypted = with_kms()
    (tmp_path / "token").write_text("pod-token")
    with InstanceMetadata() as agent:
        setenv(
            AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{agent.url}/v1/credentials",
            AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=tmp_path / "token",
        )
        assert credential_of(decrypt(encrypted)) == "pod or container identity"
    assert [request.headers["Authorization"] for request in agent.requests] == ["pod-token"]


def test_a_flux_entry_comes_before_the_environment(aws, with_kms, setenv, tmp_path):
    encrypted = with_field(with_kms(), "aws_profile", "laptop")
    entry = tmp_path / "sops.aws-kms"
    entry.write_text("aws_access_key_id: ASIAFLUX\naws_secret_access_key: x\naws_session_token: session\n")
    setenv(STATIC)
    assert [credential_of(decrypt(encrypted, path)) for path in (entry, tmp_path)] == [str(entry)] * 2
    assert signer(aws.requests[0])[0] == "ASIAFLUX"
    assert aws.requests[0].headers["X-Amz-Security-Token"] == "session"
    for broken in (f"aws_secret_access_key: {SECRET_KEY}", f"[{SECRET_KEY}"):
        entry.write_text(broken)
        assert miss_of(encrypted, entry).cause == "bad-credentials"


@pytest.mark.parametrize(("hop_limit", "v1", "warnings"), [(2, False, 0), (1, True, 1)])
def test_instance_metadata_is_asked_once(aws, with_kms, setenv, repo, hop_limit, v1, warnings):
    repo.write(copies(with_kms(role=ROLE), 23))
    with InstanceMetadata(hop_limit, v1) as metadata:
        setenv(metadata.env)
        keyring = Keyring()
        assert open_all(keyring, repo) == [PLAIN] * 23
    assert [request.method for request in metadata.requests] == ["PUT", "GET", "GET"]
    assert [signer(call)[0] for call in aws.calls("AssumeRole")] == ["ASIANODE"]
    assert ["hop limit" in warning.message for warning in keyring.warnings] == [True] * warnings


def test_without_imdsv1_every_file_names_the_hop_limit(with_kms, setenv, repo):
    repo.write(copies(with_kms(role=ROLE), 40))
    with InstanceMetadata(hop_limit=1, v1=False) as metadata:
        setenv(metadata.env)
        errors = open_all(Keyring(), repo)
    assert all("hop limit" in error.hint for error in errors)
    assert [request.method for request in metadata.requests] == ["PUT", "GET"]


def test_decrypt_shows_the_hop_limit_warning(with_kms):
    with InstanceMetadata(hop_limit=1) as metadata:
        result = keyhaul("decrypt", "-", stdin=with_kms(), env=metadata.env)
    assert result.raw == PLAIN
    assert re.search("warning: .*hop limit", result.err)


def test_a_wrong_context_region_or_no_credentials_is_told_apart(with_kms, setenv):
    encrypted = with_kms(context={"app": "shop"})
    assert miss_of(encrypted).cause == "no-credentials"
    setenv(STATIC)
    assert miss_of(with_field(encrypted, "app", "blog")).cause == "wrong-context"
    moved = miss_of(encrypted.replace(b"eu-west-1", b"us-east-2"))
    assert moved.cause == "not-found"
    assert "region" in moved.hint


def test_refusals_are_explained_without_quoting_the_service(aws, with_kms, setenv):
    encrypted = with_kms(role=ROLE)
    setenv(STATIC)
    user = "arn:aws:sts::123456789012:assumed-role/node/i-1"
    said = f"User: {user} is not authorized because no identity-based policy allows it. {SECRET_KEY}"
    for call, answer, cause, words in [
        ("AssumeRole", sts_refusal("AccessDenied", said), "role-denied", f"{user} may not assume {ROLE}"),
        ("AssumeRole", sts_refusal("ExpiredToken", said), "expired", "AWS_ACCESS_KEY_ID has expired"),
        ("AssumeRole", sts_refusal("IDPCommunicationError", said), "unreachable", "IDPCommunicationError"),
        ("Decrypt", refusal("AccessDeniedException", said), "denied", "no identity-based policy allows it"),
        ("Decrypt", refusal("InvalidSignatureException", said), "bad-credentials", "signature"),
        ("Decrypt", refusal("DisabledException", said), "disabled", "disabled"),
        ("Decrypt", refusal("NovelException", said), "other", "NovelException"),
    ]:
        aws.fault = lambda request, call=call, answer=answer: action(request) == call and answer
        miss = miss_of(encrypted)
        assert (miss.cause, words in miss.reason) == (cause, True), miss.reason


def test_an_arn_cannot_choose_the_host(aws, with_kms, setenv):
    encrypted = with_kms(role=ROLE)
    setenv(STATIC)
    for region in ("s3-us-west-2", "elsewhere.test/", "eu-west-1.elsewhere.test#", "s3", ""):
        assert miss_of(encrypted.replace(b"eu-west-1", region.encode())).cause == "damaged"
    assert miss_of(with_field(encrypted, "role", "admin")).cause == "damaged"
    assert miss_of(with_field(encrypted, "enc", "not base64")).cause == "damaged"
    assert aws.requests == []


def _in_two_regions(aws, with_kms, **entry):
    return [with_kms(arn=aws.new_key(region), **entry) for region in ("eu-west-1", "us-east-2")]


def test_a_region_whose_sts_is_down_is_not_asked_again_for_other_regions(aws, with_kms, setenv, monkeypatch):
    first, second = _in_two_regions(aws, with_kms, role=ROLE)
    setenv(STATIC)
    monkeypatch.setattr(renewing, "_RETRY_SECONDS", 0)
    aws.fault = lambda request: signer(request)[1] == "eu-west-1" and Answer(status=503)
    keyring, (opener, *others) = Keyring(), copies(second, 4).values()
    failure(NoKeyError, open_with, keyring, first)
    assert open_with(keyring, opener).data == PLAIN
    aws.requests.clear()
    assert [open_with(keyring, data).data for data in others] == [PLAIN] * 3
    assert aws.calls("AssumeRole") == []


def test_a_region_that_is_not_enabled_does_not_spoil_the_role_for_others(aws, with_kms, setenv):
    first, second = _in_two_regions(aws, with_kms, role=ROLE)
    setenv(STATIC)
    aws.fault = lambda request: signer(request)[1] == "eu-west-1" and sts_refusal("InvalidClientTokenId")
    keyring = Keyring()
    failure(NoKeyError, open_with, keyring, first)
    assert open_with(keyring, second).data == PLAIN


@pytest.mark.parametrize("code", ["RegionDisabledException", "InvalidIdentityToken"])
def test_a_region_that_refuses_web_identity_does_not_spoil_it_for_others(
    aws, with_kms, setenv, tmp_path, code
):
    first, second = _in_two_regions(aws, with_kms)
    (tmp_path / "token").write_text("a.projected.token")
    setenv(AWS_ROLE_ARN=ROLE, AWS_WEB_IDENTITY_TOKEN_FILE=tmp_path / "token")
    refusals = iter([sts_refusal(code)])  # the call is unsigned, so it does not show its region
    aws.fault, keyring = lambda _: next(refusals, None), Keyring()
    failure(NoKeyError, open_with, keyring, first)
    assert [open_with(keyring, data).data for data in copies(second, 3).values()] == [PLAIN] * 3
    assert len(aws.calls("AssumeRoleWithWebIdentity")) == 2
