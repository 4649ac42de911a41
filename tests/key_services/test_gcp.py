import json

import pytest

from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.services import renewing
from tests.support.command import keyhaul
from tests.support.gcp import ACCOUNT, KEY, TOKEN, Gcp, refusal
from tests.support.key_services import copies, credential_of, miss_of, open_all, with_field
from tests.support.sops import PLAIN, decrypt, open_with
from tests.support.stand_in import SILENCE, Answer, StandIn

WITH_TOKEN = {"GOOGLE_OAUTH_ACCESS_TOKEN": TOKEN}


@pytest.fixture
def gcp(setenv):
    with Gcp() as server:
        setenv(server.env)
        yield server


@pytest.fixture
def encrypted(gcp, sops):
    data = sops.encrypt(env=WITH_TOKEN, gcp_kms=KEY)
    gcp.requests.clear()
    return data


def test_opens_what_sops_encrypted_with_an_access_token(encrypted, setenv, home):
    (home / ".netrc").write_text("default login someone password other\n")
    setenv(WITH_TOKEN)
    file = decrypt(encrypted)
    assert (file.data, credential_of(file)) == (PLAIN, "GOOGLE_OAUTH_ACCESS_TOKEN")


@pytest.mark.parametrize("how", ["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CREDENTIALS", "inline", "--keys"])
def test_a_credential_file_gives_one_token_for_all_files(gcp, encrypted, setenv, tmp_path, repo, how):
    (file := tmp_path / "sops.gcp-kms").write_text(gcp.service_account())
    setenv({"inline": {"GOOGLE_CREDENTIALS": file.read_text()}, "--keys": {}}.get(how, {how: file}))
    repo.write(copies(encrypted, 8))
    assert open_all(Keyring([file] if how == "--keys" else []), repo) == [PLAIN] * 8
    assert len(gcp.calls("/token")) == 1


def test_workload_identity_through_the_metadata_server(gcp, encrypted, repo):
    # In a process of its own, since the library reads the server's address when it is imported.
    result = keyhaul("doctor", repo.write({"s.yaml": encrypted}).path, "-o", "json", env=gcp.metadata_env)
    assert result.json["keys"][0]["credential"] == f"the metadata server ({ACCOUNT})"


def test_bad_credentials_are_told_apart_and_never_shown(gcp, encrypted, setenv):
    assert miss_of(encrypted).cause == "no-credentials"
    setenv(GOOGLE_OAUTH_ACCESS_TOKEN="stale-canary")
    assert miss_of(encrypted).cause == "expired"
    for broken in ('{"private_key": "canary', '"private_key": "canary"}', json.dumps({"type": "canary"})):
        setenv(GOOGLE_CREDENTIALS=broken)
        assert miss_of(encrypted).cause == "bad-credentials"
    setenv(GOOGLE_CREDENTIALS=gcp.service_account())
    gcp.fault = lambda _: Answer({"error": "invalid_grant", "error_description": "canary"}, 400)
    assert miss_of(encrypted).cause == "expired"


def test_refusals_are_explained(gcp, encrypted, setenv):
    setenv(WITH_TOKEN)
    assert miss_of(encrypted.replace(b"europe-west1", b"us-east1")).cause == "not-found"
    assert miss_of(with_field(encrypted, "enc", "A" * 80)).cause == "damaged"
    gcp.fault = lambda _: refusal(403, "PERMISSION_DENIED", TOKEN)
    assert "cryptoKeyDecrypter" in miss_of(encrypted).hint
    gcp.fault = lambda _: refusal(400, "FAILED_PRECONDITION")
    assert miss_of(encrypted).cause == "disabled"
    throttled = iter([refusal(429, "RESOURCE_EXHAUSTED")])
    gcp.fault = lambda _: next(throttled, None)
    assert decrypt(encrypted).data == PLAIN


def test_the_token_goes_to_no_other_method_or_host(gcp, encrypted, setenv):
    setenv(WITH_TOKEN)
    for name in (f"{KEY}:setIamPolicy?", f"{KEY}/../other", f"{KEY}#", KEY.replace("shop", "..")):
        assert miss_of(with_field(encrypted, "resource_id", name)).cause == "damaged"
    assert gcp.requests == []
    with StandIn() as elsewhere:
        gcp.fault = lambda _: Answer(status=307, headers={"Location": elsewhere.url})
        assert miss_of(encrypted).cause == "not-allowed"
    assert elsewhere.requests == []


def test_a_renewal_that_hangs_does_not_hold_up_a_token_that_is_still_good(
    gcp, encrypted, setenv, monkeypatch
):
    setenv(GOOGLE_CREDENTIALS=gcp.service_account())
    keyring, (first, *others) = Keyring(attempt_seconds=5), copies(encrypted, 4).values()
    assert open_with(keyring, first).data == PLAIN
    later = renewing.monotonic() + 3000
    monkeypatch.setattr(renewing, "monotonic", lambda: later)
    gcp.fault = lambda request: request.path.endswith("/token") and SILENCE
    assert [open_with(keyring, data).data for data in others] == [PLAIN] * 3
    assert len(gcp.calls("/token")) == 2
