import json
import threading

import pytest

from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.provider import KeyMissError, WrappedKey
from keyhaul.secrets.keys.services import Setting, load_service
from tests.support.azure import HOSTS, KEY, SECRET, TENANT, TOKEN, Azure, challenge
from tests.support.key_services import copies, credential_of, miss_of, open_all, with_field
from tests.support.sops import PLAIN, decrypt, open_with
from tests.support.stand_in import Answer, self_signed

APPLICATION = {"AZURE_TENANT_ID": TENANT, "AZURE_CLIENT_ID": "app"}
WITH_SECRET = {**APPLICATION, "AZURE_CLIENT_SECRET": SECRET}


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("azure") / "certificate.pem", *HOSTS)


@pytest.fixture
def azure(setenv, certificate):
    from azure.keyvault.keys._shared import http_challenge_cache

    http_challenge_cache.clear()  # the SDK keeps each vault's challenge for the whole process
    with Azure(certificate) as server:
        setenv(server.env)
        yield server


@pytest.fixture
def encrypted(azure, sops):
    data = sops.encrypt(env=azure.managed_env, azure_keyvault=KEY)
    azure.requests.clear()
    return data


def test_opens_what_sops_encrypted_with_one_token_for_all_files(azure, encrypted, setenv, repo):
    setenv(WITH_SECRET)
    assert open_all(Keyring(), repo.write(copies(encrypted, 12))) == [PLAIN] * 12
    assert [request.form["scope"] for request in azure.token_requests()] == ["https://vault.test/.default"]


def test_a_certificate(azure, encrypted, setenv, certificate):
    setenv(APPLICATION, AZURE_CLIENT_CERTIFICATE_PATH=certificate)
    assert credential_of(decrypt(encrypted)) == "the AZURE_* variables"
    assert "client_assertion" in azure.token_requests()[0].form


def test_workload_identity(azure, encrypted, setenv, tmp_path):
    (tmp_path / "token").write_text("a.projected.token")
    setenv(APPLICATION, AZURE_FEDERATED_TOKEN_FILE=tmp_path / "token")
    assert credential_of(decrypt(encrypted)) == "workload identity"
    assert azure.token_requests()[0].form["client_assertion"] == "a.projected.token"


def test_managed_identity_from_instance_metadata(azure, encrypted, setenv):
    setenv(AZURE_POD_IDENTITY_AUTHORITY_HOST=azure.url)
    assert credential_of(decrypt(encrypted)) == "managed identity"
    assert azure.token_requests()[0].path == "/metadata/identity/oauth2/token"


def test_every_form_of_the_flux_entry(azure, encrypted, setenv, tmp_path, certificate):
    setenv(azure.managed_env)
    own, entry = {"tenantId": TENANT, "clientId": "app"}, tmp_path / "sops.azure-kv"
    for content, encoding, sent in [
        ({**own, "clientSecret": SECRET, "authorityHost": "https://login.test/"}, "utf-8", "client_secret"),
        ({**own, "clientCertificate": certificate.read_text()}, "utf-8", "client_assertion"),
        ({"tenant": TENANT, "appId": "app", "password": SECRET}, "utf-16", "client_secret"),
        ({"clientId": "app"}, "utf-8", "resource"),
    ]:
        entry.write_text(json.dumps(content), encoding)
        assert credential_of(decrypt(encrypted, tmp_path)) == str(entry)
        assert sent in azure.token_requests()[-1].form
    for content in ({"clientSecret": SECRET}, {**own, "clientCertificate": SECRET}):
        entry.write_text(json.dumps(content))
        assert miss_of(encrypted, entry).cause == "bad-credentials"


def test_refusals_are_explained(azure, encrypted, setenv):
    assert miss_of(encrypted).cause == "no-credentials"
    for secret, cause in (("old-canary", "expired"), ("wrong-canary", "bad-credentials")):
        setenv(APPLICATION, AZURE_CLIENT_SECRET=secret)
        assert miss_of(encrypted).cause == cause
    setenv(WITH_SECRET)
    assert miss_of(with_field(encrypted, "name", "other")).cause == "not-found"
    azure.fault = lambda request: request.path.endswith("/decrypt") and Answer({"error": {}}, 403)
    assert "Key Vault Crypto User" in miss_of(encrypted).hint


def test_an_unknown_certificate_authority_is_named(encrypted, monkeypatch):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    assert miss_of(encrypted).cause == "untrusted"


def test_only_key_vault_domains_are_routed():
    service = load_service("azure_kv", Setting(None, 1, print))

    def route(url, **fields):  # which only reads the entry
        return service.route(WrappedKey("azure_kv", {"vault_url": url, "name": "sops", **fields}))

    assert route("https://Shop.vault.azure.net:443/").name == "shop.vault.azure.net"
    assert route("https://shop.managedhsm.azure.net").name == "shop.managedhsm.azure.net"
    for url in (
        "http://shop.vault.azure.net",
        "https://shop.vault.azure.net.elsewhere.test",
        "https://shop.vault.azure.net@elsewhere.test",
        "https://elsewhere.test\\.vault.azure.net",
        "https://elsewhere.test/.vault.azure.net",
        "https://shop.vault.azure.net:8443",
        "https://shop.notvault.azure.net",
    ):
        with pytest.raises(KeyMissError, match="gets no token"):
            route(url)
    for fields in ({"name": "../secrets/x"}, {"version": "1/rotate?"}):
        with pytest.raises(KeyMissError, match="is not the"):
            route("https://shop.vault.azure.net", **fields)


@pytest.mark.parametrize(
    "answer",
    [
        challenge(resource="https://management.test"),
        challenge(resource="https://test"),
        challenge(tenant="another-tenant"),
        Answer(status=307, headers={"Location": "https://other.vault.test/keys/sops/decrypt"}),
    ],
)
def test_a_vault_cannot_ask_for_another_token_or_redirect(azure, encrypted, setenv, answer):
    setenv(WITH_SECRET)
    azure.fault = lambda request: request.path.endswith("/decrypt") and answer
    assert miss_of(encrypted).cause == "not-allowed"
    assert [request.headers["Host"] for request in azure.requests] == ["shop.vault.test"]


def test_files_that_are_challenged_together_each_get_their_own_key(azure, sops, setenv, repo):
    repo.write({f"s-{n}.yaml": sops.encrypt(env=azure.managed_env, azure_keyvault=KEY) for n in range(3)})
    setenv(WITH_SECRET)
    together = threading.Barrier(3, timeout=60)
    azure.fault = lambda request: request.path.endswith("/decrypt") and together.wait() and None
    assert open_all(Keyring(attempt_seconds=120), repo) == [PLAIN] * 3


def test_a_later_challenge_does_not_repeat_an_earlier_files_request(azure, sops, setenv):
    first, second = (sops.encrypt(env=azure.managed_env, azure_keyvault=KEY) for _ in range(2))
    setenv(WITH_SECRET)
    keyring = Keyring()
    assert open_with(keyring, first).data == PLAIN
    challenges = iter([challenge()])
    azure.fault = lambda _: next(challenges, None)
    assert open_with(keyring, second).data == PLAIN


def test_a_netrc_password_does_not_go_to_the_vault_that_a_file_names(azure, encrypted, setenv, home):
    (home / ".netrc").write_text("default login someone password canary\n")
    setenv(WITH_SECRET)
    assert decrypt(encrypted).data == PLAIN
    calls = [request for request in azure.requests if request.path.endswith("/decrypt")]
    assert [request.headers["Authorization"] for request in calls] == [None, f"Bearer {TOKEN}"]
