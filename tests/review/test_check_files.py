"""Each finding that comes from files, beside a near miss. The real sops and gpg encrypt."""

import base64
import re
from pathlib import Path

import pytest

from keyhaul.review.check.files.private_keys import key_findings
from keyhaul.review.check.files.recipients import recipient_findings
from keyhaul.review.check.files.scan import file_findings
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.url import GitUrl
from tests.support.keys import AgeKey
from tests.support.pgp import gnupg_home
from tests.support.repository import Repository
from tests.support.sops import CANARY, Sops
from tests.support.tools import call

FIXTURES = Path(__file__).parents[1] / "fixtures"
HEAD = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: db\n"
SECRET = f"{HEAD}stringData:\n  password: {CANARY}\n"
DATA = {"encrypted_regex": "^(data|stringData)$"}


def b64(text):
    return base64.b64encode(text.encode()).decode()


def rule(text):
    return {".sops.yaml": f"creation_rules:\n- {{{text}}}\n"}


def places(found):
    return [(each.code, each.file, each.line) for each in found]


def findings_in(snapshot, key=None, recipients=(), base=None):
    with Keyring([key.file]) if key else Keyring.empty() as keyring:
        found = file_findings(Files(snapshot, Opener(keyring, ignore_mac=True)), recipients, base)
    assert CANARY not in repr(found)
    assert all(each.fix for each in found)
    return found


@pytest.fixture
def check(tmp_path_factory):
    """Every case is run again as a Windows editor would save it."""

    def folder(files):
        return FolderSnapshot(Repository(tmp_path_factory.mktemp("repo")).write(files).path)

    def run(files, base=None, **options):
        found = findings_in(folder(files), base=base and folder(base), **options)
        windows = {
            name: "\ufeff" + text.replace("\n", "\r\n") if isinstance(text, str) else text
            for name, text in files.items()
        }
        assert findings_in(folder(windows), base=base and folder(base), **options) == found
        return found

    return run


@pytest.fixture(scope="module")
def encrypt(tmp_path_factory, age_key):
    sops = Sops(tmp_path_factory.mktemp("sops"))
    return lambda text=SECRET, name="s.yaml", **rule: sops.encrypt(
        text.encode(), name, **{"age": age_key.recipient, **rule}
    ).decode()


@pytest.fixture(scope="module")
def sealed(encrypt):
    return encrypt(**DATA)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return AgeKey.generate(tmp_path_factory.mktemp("age") / "other")


@pytest.mark.parametrize(
    ("regex", "name", "text", "line"),
    [
        (r".*\.sops\.yaml", "db.sops.yaml", SECRET, 6),
        (r"secrets/.*", "secrets/values.yaml", f"data:\n  a: {CANARY}\n", 2),
        (r"secrets/.*", "secrets/blob.bin", CANARY, 1),
        (r"^prod/values\.json$", "prod/values.json", '{\n"a": 1,\n"data": "x"}', 3),
        (r".*", "values.enc.yaml", "data: x\n", 1),
        (r".*\.yaml", "map.yaml", "apiVersion: v1\nkind: ConfigMap\ndata: {a: b}\n", None),
        (r"\.yaml$", "values.yaml", "data: x\n", None),
        (r"\.(yaml|env)$", "a.env", "data=x\n", 1),
        (r"\.(yaml|env)$", "values.yaml", "data: x\n", None),
        (r"^env/", "env/values.yaml", "data: x\n", None),
        ("", "values.yaml", "data: x\n", None),
        (
            r"secret.*",
            "externalsecret.yaml",
            "apiVersion: x/v1\nkind: ExternalSecret\nspec: {data: [a]}\n",
            None,
        ),
        (r"secrets/.*", "secrets/README.md", "words", None),
        (r"secrets/.*", "secrets/values.yaml", "nothing: selected\n", None),
        (r".*\.sops\.yaml", "db.yaml", "data: x\n", None),
    ],
)
def test_unencrypted_file(check, regex, name, text, line):
    found = check(rule(f"path_regex: '{regex}', encrypted_regex: '^(data|stringData)$'") | {name: text})
    assert places(found) == [("unencrypted-file", name, line)] * bool(line)


MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  colour: red\n"
OWN_KEYS = "encrypted_regex: '^(data|licence|password|secretName)$'"


@pytest.mark.parametrize(
    ("fields", "name", "text", "line"),
    [
        (r"path_regex: '^apps/private/.*\.yaml$'", "apps/private/map.yaml", MAP, 5),
        (
            r"path_regex: '^apps/private/.*\.yaml$'",
            "apps/private/a.yaml",
            MAP.replace("ConfigMap", "Role"),
            None,
        ),
        ("path_regex: '.*secret.*'", "external-secrets/map.yaml", MAP, None),
        (OWN_KEYS, "values.yaml", f"db:\n  password: {CANARY}\n", 2),
        (OWN_KEYS, "app.yaml", f"apiVersion: x/v2\nkind: HelmRelease\nspec: {{licence: {CANARY}}}\n", 3),
        (OWN_KEYS, "map.yaml", f"{MAP}  API_TOKEN: {CANARY}\n", 6),
        (OWN_KEYS, "map.yaml", f"{MAP}  bypass: cache\n", None),
        (OWN_KEYS, "values.yaml", "password: ${PASSWORD}\nsecretName: db\nlicence: ''\n", None),
        (OWN_KEYS, "values.yaml", f"token: {CANARY}\n", None),
    ],
)
def test_a_folder_or_a_key_singles_a_file_out(check, fields, name, text, line):
    assert places(check(rule(fields) | {name: text})) == [("unencrypted-file", name, line)] * bool(line)


def test_the_one_clear_file_of_an_encrypted_folder(check, encrypt):
    files = rule("path_regex: ^pay/") | {"pay/a.yaml": encrypt(), "pay/map.yaml": MAP}
    assert check(files) == []
    assert places(check(files | {"pay/b.yaml": encrypt()})) == [("unencrypted-file", "pay/map.yaml", 5)]


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("s.yaml", SECRET, 6),
        ("s.YML", f"{HEAD}data:\n  a: ''\n  b: {b64(CANARY)}\n", 7),
        ("s.yaml", f"{HEAD}stringData:\n  url: postgres://me:{CANARY}@db/x\n", 6),
        ("s.yaml", f"{HEAD}stringData:\n  db-host: me:{CANARY}@db\n", 6),
        ("s.yaml", f"{HEAD}stringData:\n  hook: https://example.invalid{'/a' * 60}?{CANARY}\n", 6),
        ("s.yaml", f"{HEAD}stringData:\n  url: postgres://me:{CANARY}@${{HOST}}/x\n", 6),
        ("s.yaml", f"{HEAD}stringData:\n  ini: |\n    host=${{HOST}}\n    password = {CANARY}\n", 6),
        ("s.yaml", f"a: [\n---\n{SECRET}", 8),
        ("s.yaml", "kind: List\nitems:\n- {apiVersion: v1, kind: Secret, stringData: {pin: 1234}}\n", 3),
        ("s.json", '{"apiVersion": "v1", "kind": "Secret",\n"stringData": {\n"pw": "hunter2"}}', 3),
        ("kustomization.yaml", f"secretGenerator:\n- name: a\n  literals:\n  - a=\n  - b={CANARY}\n", 5),
    ],
)
def test_clear_secret(check, name, text, line):
    assert places(check({name: text})) == [("clear-secret", name, line)]


@pytest.mark.parametrize(
    "rest",
    [
        "stringData: {a: '${PASSWORD}', b: '{{ .Values.b }}', c: '', d: changeme, e: <token>, f: null}",
        "stringData:\n  a: {{ .Values.a }}",
        "stringData: {a: 'postgres://me:${PW}@db/x', b: 'user=me;password=${PW}', c: 'Bearer ${T}'}",
        f"data: {{a: {b64('CHANGE_ME')}, b: '${{B}}', .dockerconfigjson: e30=}}",
        "stringData: {type: git, url: 'https://a.invalid/b/c.git', token: 'op://vault/an item/field'}",
        "stringData:\n  ca.crt: |\n    -----BEGIN CERTIFICATE-----\n    MIIB\n    -----END CERTIFICATE-----",
        "type: kubernetes.io/service-account-token",
    ],
)
def test_what_is_no_secret(check, rest):
    assert check({"s.yaml": f"{HEAD}{rest}\n"}) == []


def test_the_files_that_a_generator_reads(check, encrypt):
    kustomization = {
        "app/kustomization.yaml": "secretGenerator:\n- {name: a, envs: [a.env], files: [k=../b]}\n"
    }
    env = f"# note\nPASSWORD={CANARY}\n"
    found = check(kustomization | {"app/a.env": env, "b": CANARY, "app/unread.env": env})
    assert places(found) == [("clear-secret", "app/a.env", 2), ("clear-secret", "b", 1)]
    assert check(kustomization | {"app/a.env": encrypt(env, "a.env"), "b": encrypt(CANARY, "b")}) == []


def test_a_rule_that_passes_over_a_secrets_data(check, encrypt, sealed):
    assert places(check({"s.yaml": encrypt(encrypted_regex="^data$")})) == [("clear-secret", "s.yaml", 6)]
    assert check({"s.yaml": sealed}) == []


def test_only_what_git_would_commit_counts(repo):
    names = ["forced.dec.yaml", "new.yaml", "sub/scratch.dec.yaml", ".venv/s.yaml"]
    repo.write({".gitignore": "*.dec.yaml\n"}).commit()
    repo.write(dict.fromkeys(names, SECRET)).git("add", "--force", names[0])
    assert [each.file for each in findings_in(FolderSnapshot(repo.path))] == names[:2]
    assert findings_in(FolderSnapshot(repo.path / "sub")) == []
    repo.git("commit", "--quiet", "--message=Force")
    assert [each.file for each in findings_in(CommitSnapshot(GitUrl(repo.url), None, seconds=60))] == names[
        :1
    ]


def test_an_ignored_folder_that_is_asked_about_is_checked(repo):
    repo.write({".gitignore": "scratch/\n", "scratch/s.yaml": SECRET}).commit()
    assert places(findings_in(FolderSnapshot(repo.path / "scratch"))) == [("clear-secret", "s.yaml", 6)]


def test_gitignore_counts_outside_git_too(check):
    files = dict.fromkeys(["a/s.dec.yaml", ".venv/s.yaml", "s.yaml"], SECRET)
    assert places(check(files | {".gitignore": "*.dec.yaml\n"})) == [("clear-secret", "s.yaml", 6)]


def test_git_crypt_covers_a_file_only_where_it_is_set_up(repo):
    repo.write({".gitattributes": "a/** filter=git-crypt\n", "a/b/s.yaml": SECRET, "s.yaml": SECRET}).commit()
    assert len(findings_in(FolderSnapshot(repo.path))) == 2
    key = (FIXTURES / "keys/git-crypt.key").read_bytes()
    repo.write({".git/git-crypt/keys/default": key, "exported": key})  # as `init` and `export-key` leave it
    assert places(findings_in(FolderSnapshot(repo.path))) == [
        ("private-key", "exported", 1),
        ("clear-secret", "s.yaml", 6),
    ]


def test_value_added_by_hand(check, sealed, encrypt):
    added = sealed.replace("stringData:\n", f"stringData:\n    token: {CANARY}\n    empty: ''\n")
    [found] = check({"s.yaml": added})
    assert (found.code, found.line, found.key_path) == ("value-added-by-hand", 6, "stringData.token")
    assert places(check({"a.env": f"B={CANARY}\n" + encrypt("A=1\n", "a.env")})) == [
        ("value-added-by-hand", "a.env", 1)
    ]
    assert [each.code for each in check({"s.yaml": f"{sealed}---\n{SECRET}"})] == ["value-added-by-hand"]
    assert check({"s.yaml": sealed.replace("metadata:\n", "metadata:\n    namespace: a\n")}) == []


def test_private_keys(check, age_key, tmp_path, encrypt):
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "id")
    ssh, pem = (tmp_path / "id").read_text(), call("openssl", "genpkey", "-algorithm", "ed25519").decode()
    files = {
        "age.txt": age_key.file.read_text(),
        "id": f"{ssh.splitlines()[0]} starts one:\n{ssh}",
        "in.json": '{\n"key": "' + pem.replace("\n", "\\n") + '"}',
        "s.yaml": f"{HEAD}data:\n  tls.key: {b64(pem)}\n",
    }
    found = [place[1:] for place in places(check(files)) if place[0] == "private-key"]
    assert found == [("age.txt", 3), ("id", 2), ("in.json", 2), ("s.yaml", 6)]
    lines = ssh.splitlines()
    doc = f"{lines[0]}\n{lines[1]}\n...\n{lines[-1]}\nAGE-SECRET-KEY-1{'X' * 58}\n{lines[0]}\n"
    assert (
        check({"README.md": doc, "id.pub": (tmp_path / "id.pub").read_text(), "id": encrypt(ssh, "id")}) == []
    )


def test_wrong_recipients(check, sealed, age_key, other):
    [found] = check(rule(f"age: {other.recipient}") | {"a/s.yaml": sealed})
    assert places([found]) == [("wrong-recipients", "a/s.yaml", 7)]
    assert found.details == (f"missing: age {other.recipient}", f"not in the rule: age {age_key.recipient}")
    nearer = {"a/.sops.yaml": rule(f"age: {age_key.recipient}")[".sops.yaml"]}
    assert check(rule(f"age: {other.recipient}") | nearer | {"a/s.yaml": sealed}) == []


def test_key_groups(check, encrypt, age_key, other):
    a, b = age_key.recipient, other.recipient
    files = {"s.yaml": encrypt(key_groups=[{"age": [a]}, {"age": [b]}, {"age": [b]}], shamir_threshold=3)}
    assert (
        check(
            files | rule(f"key_groups: [{{age: [{b}]}}, {{age: [{a}]}}, {{age: [{b}]}}]"), recipients=[a, b]
        )
        == []
    )
    for keys, detail in [
        (f"age: '{a},{b}'", "key groups: 3 in the file, 1"),
        (
            f"shamir_threshold: 2, key_groups: [{{age: [{a}]}}, {{age: [{b}]}}, {{age: [{b}]}}]",
            "threshold: 3",
        ),
        (f"key_groups: [{{age: [{a}, {b}]}}, {{age: [{b}]}}, {{age: [{b}]}}]", "group 1"),
    ]:
        assert detail in check(files | rule(keys))[0].details[0]
    assert "open 2 of the 3" in check(files, recipients=[b])[0].message


def test_missing_recipient(check, repo, sealed, age_key, other):
    assert places(check({"s.yaml": sealed}, recipients=[other.recipient])) == [
        ("missing-recipient", "s.yaml", 7)
    ]
    assert check({"s.yaml": sealed}, recipients=[other.recipient, age_key.recipient]) == []
    files = Files(
        FolderSnapshot(repo.write({"a.yaml": sealed, "b.yaml": sealed}).path), Opener(Keyring.empty())
    )
    assert [each.file for each in recipient_findings(files, [other.recipient], ["b.yaml"])] == ["b.yaml"]


def test_git_secret(check, age_key):
    with gnupg_home() as home:
        user, stranger = home.generate("user"), home.generate("stranger")
        hidden = home.encrypt(SECRET.encode(), user)
        keybox = (home.path / "pubring.kbx").read_bytes()
        keys = {
            "a.asc": user.file.read_text(),
            "b.gpg": home.gpg("--export-secret-keys"),
            "c.gpg": home.gpg("--export"),
        }
    assert places(check(keys)) == [("private-key", "a.asc", 1), ("private-key", "b.gpg", 1)]
    mapping = ".gitsecret/paths/mapping.cfg"
    files = {
        mapping: "s.yaml\n",
        ".gitsecret/keys/pubring.kbx": keybox,
        "s.yaml.secret": hidden,
        "s.yaml": SECRET,
    }
    assert check(files, recipients=[user.fingerprint]) == []
    for recipient in (stranger.fingerprint, age_key.recipient):
        assert places(check(files, recipients=[recipient])) == [("missing-recipient", "s.yaml.secret", 1)]
    found = check(files | {mapping: "s.yaml\ngone/b.yaml\nc.yaml\n", "c.yaml": "a: b\n"})
    assert places(found) == [("missing-hidden-file", mapping, 2), ("missing-hidden-file", mapping, 3)]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("  path_regex: '*.yaml'", 3),
        ("  encrypted_regex: '^(?!kind)'", 3),
        ("  encrypted_suffix: a\n  encrypted_regex: b", 4),
        ("  a: b: c", 3),
        ("  encrypted_regex: '^[[:alpha:]]+$'", None),
    ],
)
def test_bad_rule(check, text, line):
    found = check({"a/.sops.yaml": f"creation_rules:\n- pgp: AB\n{text}\n", "a/f.yaml": "a: b\n"})
    assert places(found) == [("bad-rule", "a/.sops.yaml", line)] * bool(line)


def test_a_mac_is_checked_where_there_is_a_key(check, sealed, age_key, other):
    edited = {"s.yaml": sealed.replace("name: db", "name: other")}
    line = sealed[: sealed.index(" mac:")].count("\n") + 1
    found = check(edited, key=age_key)
    assert places(found) == [("bad-mac", "s.yaml", line)]
    assert "keyhaul edit --sops-ignore-mac" in found[0].fix
    assert check(edited, key=other) == check({"s.yaml": sealed}, key=age_key) == []


@pytest.mark.parametrize("cut", [r"(?s)sops:.*", r"    mac: .*\n", r"    lastmodified: .*\n", r",tag:[^,]*"])
def test_damage_needs_no_key(check, sealed, cut):
    damaged = re.sub(cut, "", sealed, count=1)
    assert [
        (each.code, each.file) for each in check({"s.yaml": damaged, "doc.md": f"```\n{damaged}```"})
    ] == [("bad-mac", "s.yaml")]


@pytest.mark.parametrize(
    ("old", "new", "detail"),
    [
        ("name: db", "name: other", "changed: metadata.name"),
        ("name: db", "name: db\n    namespace: a", "added: metadata.namespace"),
        ("apiVersion: v1\n", "", "removed: apiVersion"),
        ("password:", "token:", "added: stringData.token"),
        ("name: db", "# why\n    name:   'db'", None),
        ("name: db", "generateName: db", None),
        ("apiVersion: v1\nkind: Secret\n", "kind: Secret\napiVersion: v1\n", "moved: kind"),
    ],
)
def test_edited_by_hand(check, sealed, age_key, old, new, detail):
    for name in ("s.yaml", "moved/t.yaml"):
        found = check({name: sealed.replace(old, new)}, base={"s.yaml": sealed})
        assert [(each.code, each.file, each.details[0]) for each in found] == [
            ("edited-by-hand", name, detail)
        ] * bool(detail)
    assert bool(check({"s.yaml": sealed.replace(old, new)}, key=age_key)) == bool(detail)


def test_edits_that_sops_accepts(check, encrypt, sealed, age_key):
    assert check({"s.yaml": encrypt(SECRET.replace("db", "other"), **DATA)}, base={"s.yaml": sealed}) == []
    loose = encrypt(mac_only_encrypted=True, **DATA)
    assert check({"s.yaml": loose.replace("name: db", "name: other")}, base={"s.yaml": loose}) == []
    assert (
        check({"s.yaml": sealed}, base={"s.yaml": sealed.replace("name: db", "name: x")}, key=age_key) == []
    )


def test_a_key_body_full_of_backslashes_is_read_at_once():
    text = b"-----BEGIN PRIVATE KEY-----\n" + b"\\" * 2_000_000 + b"\n-----END PRIVATE KEY-----\n"
    assert key_findings("a.pem", text) == []
