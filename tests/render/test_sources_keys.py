"""Keys from a Kustomization's decryption.secretRef."""

import json

import pytest

from keyhaul.build.sources.git import root_at_hand
from keyhaul.build.sources.keys import with_keys_of
from keyhaul.errors import NoKeyError
from keyhaul.model import ObjectId
from keyhaul.secrets.keys.untrusted import harmless_keys
from keyhaul.source.refs import HEAD
from keyhaul.source.revision import WantedRevision
from tests.render.test_sources import ELSEWHERE, context_of
from tests.support.aws import STATIC
from tests.support.command import keyhaul
from tests.support.key_services import aws, moto, only_loopback, setenv, sops, with_kms  # noqa: F401
from tests.support.keys import AgeKey
from tests.support.kustomize import CANARY
from tests.support.manifests import manifest, secret
from tests.support.pgp import gnupg_home
from tests.support.repository import Repository
from tests.support.tools import call

SECRET = ObjectId("", "Secret", "flux-system", "sops")
PLAIN = f"a: {CANARY}\n"


def test_the_secrets_keys_join_the_operators_for_that_secret_alone(repo, tmp_path, age_key):
    tenant = AgeKey.generate(tmp_path / "tenant")
    repo.write({"own.yaml": age_key.encrypt(PLAIN), "tenant.yaml": tenant.encrypt(PLAIN)})
    base = Repository(tmp_path / "base").write({"base.yaml": tenant.encrypt(PLAIN)})
    context = context_of(repo.path, age_key.file, local_sources={ELSEWHERE: base.path})
    entries = {"age.agekey": tenant.file.read_bytes().replace(b"\n", b"\r\n"), "note": b"text"}
    context.files.read("own.yaml")
    joined = with_keys_of(context, SECRET, entries)
    for path in ("own.yaml", "tenant.yaml"):
        assert joined.files.read(path).data.decode() == PLAIN
    assert (
        root_at_hand(joined, ELSEWHERE, WantedRevision(HEAD)).files.read("base.yaml").data.decode() == PLAIN
    )
    assert with_keys_of(context, SECRET, entries).files is joined.files
    assert sorted(file.path for file in context.decrypted()) == ["base.yaml", "own.yaml", "tenant.yaml"]
    for other in (context, with_keys_of(joined, SECRET._replace(name="other"), {})):
        with pytest.raises(NoKeyError):
            other.files.read("tenant.yaml")
        with pytest.raises(NoKeyError):
            root_at_hand(other, ELSEWHERE, WantedRevision(HEAD)).files.read("base.yaml")


def test_render_opens_a_tenants_source_with_a_key_that_the_operators_key_opens(repo, tmp_path, age_key):
    tenant = AgeKey.generate(tmp_path / "tenant")
    apps = Repository(tmp_path / "apps").write({"s.yaml": tenant.encrypt(secret("app", a=CANARY))})
    spec = {"sourceRef": {"kind": "GitRepository", "name": "apps"}, "prune": True}
    spec["decryption"] = {"provider": "sops", "secretRef": {"name": "sops"}}
    repo.write(
        {
            "keys.yaml": age_key.encrypt(secret("sops", **{"age.agekey": tenant.file.read_text()})),
            "apps.yaml": manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "apps", spec=spec),
        }
    )
    command = ("render", repo.path, "--offline", "--keys", age_key.file, "--source", f"apps={apps.path}")
    assert CANARY in keyhaul(*command, "--show-secrets").out
    masked = keyhaul(*command).out
    assert "name: app\n" in masked
    assert CANARY not in masked
    assert "AGE-SECRET-KEY" not in masked


def test_an_openpgp_key_and_its_gpg_home_end_with_the_operators_keyring(repo, tmp_path, monkeypatch):
    with gnupg_home() as gnupg:
        key = gnupg.generate("tenant")
        arguments = ("--pgp", key.fingerprint, "--filename-override", "s.yaml")
        repo.write({"s.yaml": call("sops", "encrypt", *arguments, stdin=PLAIN.encode(), env=gnupg.env)})
        entries = {"sops.asc": key.file.read_bytes()}
    # As for an expired key, which only gpg will use.
    monkeypatch.setattr("keyhaul.secrets.keys.pgp.provider._SecretKey.decrypt_without_gpg", lambda *_: None)
    context = context_of(repo.path)
    with context.files.opener.keyring:
        files = with_keys_of(context, SECRET, entries).files
        assert files.read("s.yaml").data.decode() == PLAIN
        provider = files.opener.keyring._secrets._pgp
        # pysequoia cannot parse one generated key in 256, which then has a home of the second sort.
        (staged,) = (gpg._home for gpg in (*(each.gpg for each in provider._keys), *provider._homes))
        assert staged.exists()
    assert not staged.exists()


def test_an_age_plugin_is_not_run(repo, age_key):
    context = context_of(repo.write({"s.yaml": age_key.encrypt(PLAIN)}).path)
    plugin = b"AGE-PLUGIN-TEST-10Q32NLXM\n"
    with pytest.raises(NoKeyError) as caught:
        with_keys_of(context, SECRET, {"a.agekey": plugin}).files.read("s.yaml")
    assert "a.agekey is not used: it names an age plugin" in caught.value.details[0]
    mixed = {"a.agekey": plugin + age_key.file.read_bytes()}
    assert with_keys_of(context, SECRET, mixed).files.read("s.yaml").data.decode() == PLAIN
    assert b"PLUGIN" not in harmless_keys("sops", mixed)[0][0].data


def test_a_static_aws_key(repo, with_kms):  # noqa: F811
    context = context_of(repo.write({"s.yaml": with_kms(content=PLAIN.encode())}).path)
    entry = json.dumps({name.lower(): value for name, value in STATIC.items()}).encode()
    file = with_keys_of(context, SECRET, {"sops.aws-kms": entry}).files.read("s.yaml")
    assert file.data.decode() == PLAIN
    assert file.decryptions[0].keys[0].credential == f"{SECRET}/sops.aws-kms"


AZURE = {"tenantId": "t", "clientId": "c", "clientSecret": CANARY}


@pytest.mark.parametrize(
    ("name", "entry", "words"),
    [
        ("sops.gcp-kms", {"type": "external_account", "credential_source": {"file": "f"}}, "not of the type"),
        ("sops.gcp-kms", {"type": "impersonated_service_account"}, "not of the type"),
        ("sops.gcp-kms", [CANARY], "not a YAML or JSON map"),
        ("sops.azure-kv", {"clientId": "c"}, "this machine's identity"),
        ("sops.azure-kv", AZURE | {"clientSecret": ""}, "this machine's identity"),
        ("sops.azure-kv", AZURE | {"authorityHost": "https://127.0.0.1:1"}, "authorityHost"),
    ],
)
def test_a_credential_that_would_act_on_this_machine_is_refused(name, entry, words):
    files, refusals = harmless_keys("sops", {name: json.dumps(entry).encode()})
    (refusal,) = refusals.values()
    assert files == []
    assert words in refusal.reason
    assert CANARY not in refusal.reason


def test_a_credential_with_its_own_proof_goes_only_to_its_cloud():
    azure = AZURE | {"authorityHost": "https://login.microsoftonline.us/"}
    google = {"type": "service_account", "client_email": "e", "private_key": "k"}
    steering = {"token_uri": "http://127.0.0.1:1", "universe_domain": "example.test"}
    entries = {"sops.azure-kv": azure, "sops.gcp-kms": google | steering}
    files, _ = harmless_keys("sops", {name: json.dumps(entry).encode() for name, entry in entries.items()})
    expected = [azure, google | {"token_uri": "https://oauth2.googleapis.com/token"}]
    assert [json.loads(file.data) for file in files] == expected
