"""`encrypt` leaves no secret in the clear part of a file, and `check` finds those that sops left."""

import base64
import json
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support.check import findings
from tests.support.encrypting import encrypt, run
from tests.support.sops import CANARY
from tests.support.tools import call

RELEASE = "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\n"
UUID = "12345678-aaaa-4bbb-8ccc-123456abcdef"
APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def b64(text):
    return base64.b64encode(text.encode()).decode()


def secret(data, above="", name="db", **metadata):
    head = f"apiVersion: v1\nkind: Secret\nmetadata: {json.dumps({'name': name, **metadata})}\n"
    return f"{head}{above}{data}\n"


def applied(**data):
    return {APPLIED: json.dumps({"apiVersion": "v1", "kind": "Secret", "data": data})}


def noted(value, note, key="password"):
    return secret(f"stringData: {json.dumps({key: value})}", annotations={"note": note})


COPIES = {
    "applied": secret("data: {a: MQ==}", annotations=applied(a="MQ==")),
    "applied before": secret("data: {a: Mg==}", annotations=applied(b=b64(CANARY))),
    "comment": secret(f"data: {{a: {b64(CANARY)}}}", f"# it is {CANARY}\n"),
    "comment beside": secret(f"stringData: # {CANARY}\n  a: {CANARY}"),
    "short in a comment": secret(f"data: {{password: {b64('abc')}}}", "# password: abc\n"),
    "older in a comment": secret("stringData: {password: a}", f"# password: {CANARY}\n"),
    "word": noted("hunter2", "log in with hunter2."),
    "under any key": noted("hunter2", "hunter2", "a"),
    "beside its key": noted("abc", "a: abc", "a"),
    "how it was made": secret(f"data: {{password: {b64('letmein')}}}", "# echo -n letmein | base64\n"),
    "of a file": noted('{"auth": "tok3nV4lue99"}', "tok3nV4lue99", "config.json"),
    "no digits": f"{RELEASE}# XXXXabcdEFGHijklMNOPqrst\nspec: {{values: {{a: XXXXabcdEFGHijklMNOPqrst}}}}\n",
    "phrase": noted("correct horse battery", "correct horse battery", "a"),
    "base64": noted(CANARY, f"Basic {b64(f'me:{CANARY}')}"),
    "in a URL": noted("p@ss/w0rd", f"https://me:{quote('p@ss/w0rd', safe='')}@host"),
    "of a URL": noted("postgres://me:s3cret@db/app", "s3cret", "url"),
    "escaped": noted('pä"ss\\word', json.dumps(['pä"ss\\word'])),
    "label": secret(f"stringData: {{password: {CANARY}}}", labels={"a": CANARY}),
    "other document": secret(f"stringData: {{a: {CANARY}}}\n---\napiVersion: v1\nkind: Pod\nspec: {CANARY}"),
    "secret id": noted("q7Zp2Lm9Xw4Rt8Kv1Nb6", "q7Zp2Lm9Xw4Rt8Kv1Nb6", "VAULT_SECRET_ID"),
    "secret id in base64": secret(f"data: {{secret_id: {b64(UUID)}}}", f"# {UUID}\n"),
    "option": secret("stringData: {password: letmein}", "# mysql -uroot -pletmein\n"),
    "argument": secret(
        "stringData: {password: Hunter2horse}\n---\napiVersion: v1\nkind: Pod\nspec: {args: [-pHunter2horse]}"
    ),
    "inside a word": noted("Hunter2horse", "wasHunter2horseOnce"),
    "variable": f"{RELEASE}# letmein\nspec: {{values: {{env: [{{name: DB_PASSWORD, value: letmein}}]}}}}\n",
    "like a password": f"{RELEASE}# Hunter2-horse!\nspec: {{values: {{a: Hunter2-horse!}}}}\n",
    "password like an address": noted("me@horse.com", "me@horse.com"),
    "values": f"{RELEASE}# {CANARY}\nspec: {{values: {{a: {CANARY}}}}}\n",
}
ORDINARY = [
    noted("platform@acme-corp.com", "platform@acme-corp.com", "SMTP_FROM"),
    noted("Ops <ops@acme-corp.com>, a@b.org", "Ops <ops@acme-corp.com>, a@b.org", "SECRET_SMTP_TO"),
    noted("smtp.acme-corp.com:587", "smtp.acme-corp.com:587", "SMTP_SERVER"),
    noted(UUID, UUID, "AZURE_CLIENT_ID"),
    secret("stringData: {token-id: 07401b}", name="bootstrap-token-07401b"),
    secret("stringData: {a: b}\nimmutable: true\n$patch: replace", uid=UUID, resourceVersion="1234"),
    f"{RELEASE}# prod/shop/db\nspec: {{values: {{secretId: prod/shop/db}}}}\n",
    f"{RELEASE}# verbose\nspec: {{values: {{env: [{{name: LOG, value: verbose}}]}}}}\n",
    secret("stringData: {mode: standalone, wait: 30 seconds}", "# standalone, for 30 seconds\n"),
    secret("stringData: {app: shop, env: production}", labels={"app": "shop", "env": "production"}),
    secret("stringData: {owner: shop}", "", "shop", annotations={"a/owner": "shop"}),
    secret("stringData: {password: app, token: '1'}", "# 1 app\n", "app", labels={"app": "app", "v": "1"}),
    secret("stringData: {password: postgres, db: postgres}", "# for postgres\n", "postgres-login"),
    secret("stringData: {username: admin, password: admin}", "# the admin password\n# password: see vault\n"),
    secret("stringData: {password: password, type: Opaque}", "# the password\ntype: Opaque\n"),
    secret("stringData: {host: db.example.org, port: '5432'}", annotations={"a": "db.example.org:5432"}),
    secret("stringData: {url: 'https://git.example.org/a'}", "# see https://git.example.org/a\n"),
    secret("stringData: {a: b}", annotations={APPLIED: '{"kind": "Secret", "metadata": {"name": "db"}}'}),
    f"""\
{RELEASE}metadata:
  name: &app shop-frontend
  annotations: {{commit: 7f3a9c1e55, schedule: "0 3 * * *"}}
spec:
  timeout: &time 10m
  valuesFrom: [{{kind: Secret, name: shop-database-login}}]
  values:
    fullnameOverride: *app
    timeout: *time
    schedule: "0 3 * * *"
    existingSecret: shop-database-login
    secret: shop-database-login
    image: {{tag: 7f3a9c1e55}}
""",
]


@pytest.fixture(autouse=True)
def key(repo, home, monkeypatch):
    monkeypatch.chdir(repo.path)
    run("init")
    return home / ".config/sops/age/keys.txt"


def found(repo, *keys):
    every = findings(repo, keys=keys)
    assert CANARY not in repr(every)
    return [each for each in every if each.code in ("clear-copy", "clear-secret")]


def by_sops(content, name="a.yaml", *options):
    Path(name).write_text(content)
    call("sops", "encrypt", "-i", *options, name)


@pytest.mark.parametrize("case", COPIES)
def test_a_copy_is_refused_and_found(repo, key, case):
    for content in (COPIES[case], "\ufeff" + COPIES[case].replace("\n", "\r\n")):
        told = encrypt(content, "a.yaml", "-i", status=1).stderr
        assert ("holds a copy of" in told, "--allow-clear" in told) == (True, True)
        assert Path("a.yaml").read_bytes() == content.encode()
    assert "holds a copy of" in run("encrypt", "-i", "--allow-clear", "a.yaml").stderr
    assert [each.code for each in found(repo, key)] == ["clear-copy"]


@pytest.mark.parametrize(("case", "line"), [("applied", 5), ("older in a comment", 5)])
def test_some_are_found_without_a_key(repo, case, line):
    by_sops(COPIES[case].replace('{"name": "db", ', "{name: db,\n"))
    assert [(each.code, each.line) for each in found(repo)] == [("clear-copy", line + (case == "applied"))]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (json.dumps({"password": CANARY, "note_unencrypted": f"is {CANARY}"}), "a.json"),
        (f'PASSWORD="{CANARY}"\nURL_unencrypted=a://b:{CANARY}@c\n', "a.env"),
        (f"[s]\npassword = {CANARY}\n[t_unencrypted]\n; {CANARY}\na = b\n", "a.ini"),
    ],
)
def test_in_every_format(repo, key, age_key, content, name):
    Path(".sops.yaml").write_text(f"creation_rules:\n- age: {age_key.recipient}\n")
    assert "holds a copy of" in encrypt(content, name, status=1).stderr
    by_sops(content, name)
    assert [each.code for each in found(repo, age_key.file)] == ["clear-copy"]


@pytest.mark.parametrize(
    "body",
    [
        "stringData: {a: &p b}\ncopy: *p",
        "stringData: &p {a: b}\ncopy: {<<: *p}",
        "copy: &p b\ndata: {pw: *p}",
    ],
)
def test_an_alias_is_a_copy_however_short(body):
    told = encrypt(secret(body), status=1).stderr
    assert "copy" in told.partition(": an alias leaves a copy of")[0]


@pytest.mark.parametrize(
    ("content", "place"),
    [
        (secret("data: {a: MQ==}\n---") + secret(f"stringdata: {{a: {CANARY}}}"), "stringdata.a"),
        (secret(f"stringData:\n  a: b\npassword: {CANARY}"), "password"),
        (secret("stringData: {a: b}", password=CANARY), "metadata.password"),
        (
            f"apiVersion: v1\nkind: List\nitems:\n- {{kind: Secret, data: {{a: MQ==}}, b: {CANARY}}}",
            "items[0].b",
        ),
        (f"{RELEASE}spec:\n  values: {{a: b}}\n  auth: {{password: {CANARY}}}\n", "spec.auth.password"),
        (f"apiVersion: v1\nkind: ConfigMap\ndata: {{a: b}}\ntoken: {CANARY}\n", "token"),
    ],
)
def test_a_value_that_a_slip_leaves_in_clear(repo, content, place):
    assert f" {place}: the value is outside" in encrypt(content, "a.yaml", "-i", status=1).stderr
    assert Path("a.yaml").read_text() == content
    run("encrypt", "-i", "--allow-clear", "a.yaml")
    assert [(each.code, each.key_path) for each in found(repo)] == [("clear-secret", place)]


@pytest.mark.parametrize("content", ORDINARY)
def test_a_name_or_a_setting_is_no_copy(repo, key, content):
    encrypt(content, "a.yaml", "-i")
    assert found(repo, key) == []


@pytest.mark.parametrize("name", ["values.yaml", "config.json"])
def test_the_rule_for_manifests_on_another_file(repo, name):
    content = json.dumps({"persistence": {"data": {"size": "1Gi"}}, "auth": {"password": CANARY}})
    told = encrypt(content, name, "-i", status=1).stderr
    assert ("auth.password: " in told, "--encrypted-regex ." in told) == (True, True)
    assert CANARY not in run("encrypt", name, "--encrypted-regex", ".").stdout
    run("encrypt", "-i", "--allow-clear", name)
    assert [(each.code, each.key_path) for each in found(repo)] == [("clear-secret", "auth.password")]
