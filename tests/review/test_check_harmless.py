"""What is no secret, each kind beside secrets that resemble it."""

import base64
import json

import pytest

from keyhaul.review.check.files.scan import file_findings
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.folder import FolderSnapshot
from tests.support.manifests import secret
from tests.support.repository import Repository

RANDOM = "q7Rk2mV9xT4bLw8Zp3Ns"
UUID = "0b1c2d3e-4f50-4a6b-8c7d-9e0f1a2b3c4d"
CERTIFICATE = base64.b64encode(b"-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n").decode()
RULE = {".sops.yaml": "creation_rules:\n- pgp: AB\n"}


@pytest.fixture
def codes(tmp_path):
    def run(files):
        with Keyring.empty() as keyring:
            snapshot = FolderSnapshot(Repository(tmp_path).write(files).path)
            return [each.code for each in file_findings(Files(snapshot, Opener(keyring)), (), None)]

    return run


HARMLESS = [
    ("args", "--user shop --password ${PASSWORD} --token $TOKEN --no-password shop"),
    ("args", "--user ${USER} --password --password-file /run/secrets/db"),
    ("script", 'curl -H "Authorization: Bearer ${TOKEN}" http://shop'),
    ("brokers", "k1:9092,k2:9092"),
    ("store", "http://[::1]:9000"),
    ("webhook.github.secret", "$github-webhook:secret"),
    ("webhook.gitlab.secret", "$hooks:gitlab"),
    ("token", "$oidc.okta.clientSecret"),
    ("apiKey", "os.environ/API_KEY"),
    ("password", "$__env{DB}"),
    ("password", "$__file{/etc/secrets/db}"),
    ("password", "%{env:DB_PASSWORD}%"),
    ("password", "{FRIGATE_CAMERA_PASSWORD}"),
    ("password", "{env.DB_PASSWORD}"),
    ("password", "env:DB_PASSWORD"),
    ("password", "!secret db_password"),
    ("password", "/run/secrets/db-password"),
    ("url", "postgres://me:$__env{DB}@db/shop"),
    ("REPOSITORY", "s3:http://store.default.svc:9000/backups/app"),
    ("RESTIC_REPOSITORY", "s3:store.example.com/backups/app"),
    ("jdbc", "jdbc:postgresql://db:5432/shop?sslmode=require"),
    ("url", "registry-1.example.com/charts"),
    ("DATABASE_URL", "db.shop.svc.cluster.local"),
    ("AZURE_CLIENT_ID", UUID),
    ("githubAppInstallationID", "123456"),
    ("SYNC_PERIOD", "90m"),
    ("MAX_OPEN_FILES", "64"),
    ("DATABASE_KIND", "mariadb"),
    ("HELPER_IMAGE", "registry.example.com/team/helper:v1.2.3"),
    ("config", json.dumps({"tlsClientConfig": {"insecure": True, "caData": CERTIFICATE}})),
    ("server.motd", "Welcome to our server"),
    ("key", "value"),
    ("KEY_VAULT_URL", "shop.vault.example.com"),
    ("API_KEY_TTL", "90m"),
    ("config.yml", 'mqtt: {user: shop, password: "{FRIGATE_MQTT_PASSWORD}", secret: "{FRIGATE_SECRET}"}'),
]
SECRETS = [
    ("args", "--user ${USER} --password hunter2"),
    ("args", "--host $(HOST) --db-password 'hunter2'"),
    ("script", 'curl -H "Authorization: Bearer hunter2" ${URL}'),
    ("MY_EXISTING_SECRET", "correct-horse"),
    ("SECRET_REF", "hunter2"),
    ("config", '{"secretKeys":{"a":"my-secret"}}'),
    ("description", "for the shop, use swordfish"),
    ("README", "admin and swordfish"),
    ("motd", "admin / hunter2"),
    ("banner", "Log in with swordfish"),
    ("logins", '{"db":"hunter2"}'),
    ("db", "hunter2"),
    ("password", "{CORRECT_HORSE}"),
    ("brokers", "admin:hunter2,k2:9092"),
    ("store", "http://admin:hunter2@[::1]:9000"),
    ("password", "$uper:secret"),
    ("password", "$ecret.password"),
    ("password", f"$a-b:{RANDOM}key"),
    ("webhook.github.secret", "$unshine"),
    ("webhook.github.secret", f"$a:{RANDOM}"),
    ("password", f"os.environ/{RANDOM}"),
    ("password", "{hunter2}"),
    ("password", "{HUNTER}"),
    ("password", "env:hunter2"),
    ("password", "/hunter/two"),
    ("password", f"/etc/{RANDOM}"),
    ("password", "MY_OWN_PASSWORD"),
    ("password", "password"),
    ("password", "db.example.com"),
    ("password", "s3:http://store/a"),
    ("url", "postgres://me:hunter2@$__env{HOST}/shop"),
    ("existingSecret", RANDOM),
    ("existingPassword", "admin-password"),
    ("REPOSITORY", "rest:http://me:hunter2@store:8000/app"),
    ("REPOSITORY", f"s3:http://store/{RANDOM}"),
    ("jdbc", "jdbc:postgresql://db/shop?password=hunter2"),
    ("jdbc", "jdbc:postgresql://db/shop?sslpassword=hunter2"),
    ("url", "me:hunter2@db.example.com"),
    ("webhook_url", "chat.example.com/a/b"),
    ("url", f"example.com/{UUID}"),
    ("AZURE_CLIENT_SECRET", UUID),
    ("secret_id", UUID),
    ("client_id", RANDOM),
    ("pin", "1234"),
    ("max_password", "1234"),
    ("db", "me:hunter2"),
    ("config", '{"bearerToken": "abc", "tlsClientConfig": {"insecure": true}}'),
    ("config", '{"admin": "hunter2"}'),
    ("config", json.dumps({RANDOM: True})),
    ("config", json.dumps({"caData": base64.b64encode(b"hunter2").decode()})),
    ("server.motd", "The password is hunter2"),
    ("seed", "correct horse battery staple"),
    ("key", "hunter2"),
    ("PASSWORD_DB", "hunter2"),
    ("pwDb", "hunter2"),
    ("API_KEY_PROVIDER", "bluewhale"),
    ("PASSWORD_REGISTRY", "blue.whale"),
    ("JWT_SECRET_REFRESH", "blue-whale"),
    ("JWT_SECRET_KEY_REFRESH", "blue-whale"),
    ("SECRET_KEYS", "blue-whale"),
    ("password", "hunter2{A_B}"),
    ("Caddyfile", f"{{env.DOMAIN}} {{ tls {{ dns provider {RANDOM} }} }}"),
    ("url", f"https://chat.example.com/{{TEAM_ID}}/{RANDOM}"),
    ("grafana.ini", "url = $__env{URL}; secret_key = hunter2"),
    ("config.toml", 'a = "%{env:A}%", secret = "hunter2"'),
    ("config", '{"passwords": {"db": "hunter2"}}'),
]


@pytest.mark.parametrize(("key", "value"), HARMLESS)
def test_a_secret_may_hold_what_is_none(codes, key, value):
    assert codes({"s.yaml": secret("s", **{key: value})}) == []


@pytest.mark.parametrize(("key", "value"), SECRETS)
def test_a_secret_that_resembles_it_is_found(codes, key, value):
    assert codes({"s.yaml": secret("s", **{key: value})}) == ["clear-secret"]


def test_harmless_values_hide_no_secret_beside_them(codes):
    assert codes({"s.yaml": secret("s", **dict(HARMLESS), last="hunter2")}) == ["clear-secret"]


@pytest.mark.parametrize(
    ("values", "is_found"),
    [
        ("existingSecretAdminPassword: admin-password", False),
        ("secretKeys: {password: admin-password}", False),
        ("password: SHOP_DB_PASSWORD", False),
        ("password: SHOP_PASS", False),
        ("apiKey: os.environ/API_KEY\npassword: '%{env:PW}%'", False),
        (f"existingSecretAdminPassword: {RANDOM}", True),
        ("existingSecret: {password: hunter2}", True),
        ("existingSecret: db\npassword: admin-password", True),
        ("password: CORRECT_HORSE", True),
    ],
)
def test_names_in_a_values_file(codes, values, is_found):
    assert codes(RULE | {"values.yaml": f"{values}\n"}) == ["unencrypted-file"] * is_found


def test_a_public_key_may_lie_among_secrets(codes, age_key):
    files = {".sops.yaml": "creation_rules:\n- path_regex: secrets/\n", "secrets/host": age_key.recipient}
    assert codes(files) == []
    assert codes({"secrets/host": f"{age_key.recipient}\nhunter2\n"}) == ["unencrypted-file"]


def test_a_secret_after_very_many_broken_documents_is_found(codes):
    assert codes({"s.yaml": "---\na: [\n" * 1100 + secret("s", password="hunter2")}) == ["clear-secret"]
