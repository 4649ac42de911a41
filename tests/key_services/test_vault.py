import pytest

from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.services import renewing
from tests.support.key_services import copies, credential_of, miss_of, open_all, with_field
from tests.support.sops import PLAIN, decrypt, open_with
from tests.support.stand_in import Answer, StandIn, self_signed
from tests.support.vault import ROOT_TOKEN, vault_server


@pytest.fixture(scope="module")
def vault(isolated, tmp_path_factory):
    with vault_server(tmp_path_factory.mktemp("vault")) as server:
        yield server


@pytest.fixture
def encrypted(vault, sops, setenv):
    setenv(VAULT_ADDR=vault.url)
    key = f"{vault.url}/v1/team/transit/keys/sops"
    return sops.encrypt(env={"VAULT_TOKEN": ROOT_TOKEN}, hc_vault_transit_uri=key)


@pytest.mark.parametrize("variable", ["VAULT_TOKEN", "BAO_TOKEN"])
def test_opens_what_sops_encrypted(vault, encrypted, setenv, variable):
    setenv({variable: vault.token("decrypt")})
    file = decrypt(encrypted)
    assert (file.data, credential_of(file)) == (PLAIN, variable)


def test_token_files(vault, encrypted, setenv, home):
    for name in (".vault-token", "sink", "sops.vault-token"):
        (home / name).write_text(vault.token("decrypt") + "\n")
    assert credential_of(decrypt(encrypted)) == str(home / ".vault-token")
    setenv(KEYHAUL_VAULT_TOKEN_FILE=home / "sink")
    assert credential_of(decrypt(encrypted)) == str(home / "sink")
    assert credential_of(decrypt(encrypted, home)) == str(home / "sops.vault-token")


def test_a_replaced_token_is_found_in_the_next_pass(vault, encrypted, home, repo):
    repo.write({"s.yaml": encrypted})
    (home / ".vault-token").write_text("stale")
    keyring = Keyring()
    assert open_all(keyring, repo) != [PLAIN]
    (home / ".vault-token").write_text(vault.token("decrypt"))
    keyring.new_pass()
    assert open_all(keyring, repo) == [PLAIN]


def test_kubernetes_auth_logs_in_once_and_again_before_expiry(
    vault, encrypted, setenv, cluster, repo, home, monkeypatch
):
    accounts = f"/api/v1/namespaces/{cluster.name}/serviceaccounts"
    cluster.request("POST", accounts, {"metadata": {"name": "agent"}})
    (home / "jwt").write_text(
        cluster.request("POST", f"{accounts}/agent/token", {"spec": {}})["status"]["token"]
    )
    vault.write("sys/auth/k8s", type="kubernetes")
    vault.write(
        "auth/k8s/config",
        kubernetes_host=cluster.box.server,
        kubernetes_ca_cert=cluster.box.certificate.read_text(),
        token_reviewer_jwt=cluster.box.token,
    )
    binding = {"bound_service_account_names": "agent", "bound_service_account_namespaces": cluster.name}
    vault.write("auth/k8s/role/sync", **binding, token_policies="decrypt", token_ttl=900)
    vault.write("sys/audit/log", type="file", options={"file_path": str(home / "audit")})
    setenv(KEYHAUL_VAULT_ROLE="sync", KEYHAUL_VAULT_AUTH_PATH="k8s", KEYHAUL_VAULT_JWT_FILE=home / "jwt")

    def logins():
        lines = (home / "audit").read_text().splitlines()
        return sum('"path":"auth/k8s/login"' in line and '"type":"request"' in line for line in lines)

    keyring = Keyring()
    assert open_all(keyring, repo.write(copies(encrypted, 10))) == [PLAIN] * 10
    assert logins() == 1
    later = renewing.monotonic() + 700
    monkeypatch.setattr(renewing, "monotonic", lambda: later)
    assert credential_of(open_with(keyring, encrypted)) == "Kubernetes auth as sync"
    assert logins() == 2
    setenv(KEYHAUL_VAULT_ROLE="other")
    assert miss_of(encrypted).cause == "role-denied"


def test_refusals_are_explained(vault, encrypted, setenv):
    assert miss_of(encrypted).cause == "no-credentials"
    setenv(VAULT_TOKEN=(token := vault.token("default")))
    assert "team/transit/decrypt/sops" in miss_of(encrypted).hint
    vault.write("auth/token/revoke", token=token)
    assert miss_of(encrypted).cause == "expired"
    setenv(VAULT_TOKEN="two\ncanary lines")
    assert miss_of(encrypted).cause == "bad-credentials"
    setenv(VAULT_TOKEN=ROOT_TOKEN)
    assert miss_of(with_field(encrypted, "key_name", "other")).cause == "not-found"
    assert miss_of(with_field(encrypted, "engine_path", "other")).cause == "not-found"
    assert miss_of(with_field(encrypted, "enc", "vault:v1:" + "A" * 80)).cause == "damaged"


def test_the_token_goes_only_where_the_operator_allows(vault, encrypted, setenv):
    setenv(VAULT_TOKEN=ROOT_TOKEN, SOPS_HC_VAULT_ALLOWLIST="all")
    with StandIn() as elsewhere:
        other = elsewhere.url.removeprefix("http://")
        for address in (
            elsewhere.url,
            f"{vault.url}@{other}",
            f"{elsewhere.url}\\@{vault.url[7:]}",
            f"{vault.url}/v1/sys",
        ):
            assert miss_of(with_field(encrypted, "vault_address", address)).cause == "not-allowed"
    assert elsewhere.requests == []
    setenv(SOPS_HC_VAULT_ALLOWLIST="none")
    assert miss_of(encrypted).cause == "not-allowed"
    setenv(VAULT_ADDR="", SOPS_HC_VAULT_ALLOWLIST=f"{elsewhere.url}, {vault.url}/")
    assert decrypt(encrypted).data == PLAIN


def test_a_file_cannot_point_the_token_at_another_api(encrypted, setenv):
    setenv(VAULT_TOKEN=ROOT_TOKEN)
    for path in (
        "sys/policies/acl",
        "team/../sys",
        "auth/token/create",
        "team/sys/seal",
        "secret/x?",
        "a%2fb",
    ):
        assert "engine_path" in miss_of(with_field(encrypted, "engine_path", path)).reason
    assert "key_name" in miss_of(with_field(encrypted, "key_name", "../keys/sops/rotate")).reason


def test_a_private_certificate_authority(vault, encrypted, setenv, tmp_path):
    certificate = self_signed(tmp_path / "front.pem")
    front = StandIn(certificate)
    front.socket = front.tls.wrap_socket(front.socket, server_side=True)
    front.fault = lambda request: Answer(vault.write(request.path.removeprefix("/v1/"), **request.json))
    address = front.url.replace("http:", "https:")
    encrypted = with_field(encrypted, "vault_address", address)
    setenv(VAULT_ADDR=address, VAULT_TOKEN=ROOT_TOKEN)
    with front:
        assert "VAULT_CACERT" in miss_of(encrypted).hint
        assert front.requests == []
        setenv(VAULT_CACERT=certificate)
        assert decrypt(encrypted).data == PLAIN


def test_a_standby_is_followed_only_to_an_allowed_server(vault, encrypted, setenv):
    with StandIn() as standby:
        standby.fault = lambda request: Answer(status=307, headers={"Location": vault.url + request.path})
        encrypted = with_field(encrypted, "vault_address", standby.url)
        setenv(VAULT_ADDR=standby.url, VAULT_TOKEN=ROOT_TOKEN)
        assert miss_of(encrypted).cause == "not-allowed"
        setenv(SOPS_HC_VAULT_ALLOWLIST=vault.url, VAULT_NAMESPACE="root")
        assert decrypt(encrypted).data == PLAIN
    assert standby.requests[-1].headers["X-Vault-Namespace"] == "root"


def test_a_login_that_was_redirected_is_made_again_in_the_next_pass(vault, encrypted, setenv, home, repo):
    (home / "jwt").write_text("a.projected.token")
    with StandIn() as server:
        repo.write({"s.yaml": with_field(encrypted, "vault_address", server.url)})
        setenv(VAULT_ADDR=server.url, KEYHAUL_VAULT_ROLE="sync", KEYHAUL_VAULT_JWT_FILE=home / "jwt")
        server.fault = lambda request: Answer(status=307, headers={"Location": vault.url + request.path})
        keyring = Keyring()
        assert "gets no token" in open_all(keyring, repo)[0].details[0]

        def now_active(request):
            if request.path.endswith("/login"):
                return Answer({"auth": {"client_token": ROOT_TOKEN}})
            return Answer(vault.write(request.path.removeprefix("/v1/"), **request.json))

        server.fault = now_active
        keyring.new_pass()
        assert open_all(keyring, repo) == [PLAIN]
