"""`keyhaul access`: it must never call a leaver out who still knows a value."""

import base64
import gzip
import hashlib
import io
import json
import random
import re
import tarfile
import zipfile
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from keyhaul.secrets.git_crypt import parse_keys
from keyhaul.secrets.keys import shamir
from tests.support.encrypting import run
from tests.support.git_crypt import KEY_FILES, crypted, unlock
from tests.support.histories import DAY, START, Commits, Lock, Person, Secret, known_to, random_history
from tests.support.keys import AgeKey
from tests.support.pgp import gnupg_home
from tests.support.repository import Repository
from tests.support.tools import call

OWNER, LEAVER, OTHER = Person(), Person(), Person()
OLD, NEW = "canary-old-4711", "canary-new-0815"


def sealed(*people, lock=None, **values):
    values = {("stringData", key): value for key, value in values.items()}
    return Secret(values, lock or Lock.of(people or [OWNER])).text


def shared(**values):
    return sealed(OWNER, LEAVER, **values)


def encoded(text):
    return base64.b64encode(text if isinstance(text, bytes) else text.encode()).decode()


class Audit:
    def __init__(self, folder):
        self.folder, self.key, self.count = folder, OWNER.saved(folder / "owner.agekey"), 0

    def history(self, *trees):
        commits, self.count = Commits(), self.count + 1
        for tree in trees:
            commits.add(tree)
        return commits.write(self.folder / f"repo-{self.count}")

    def run(self, path, *options):
        result = run("access", path, "--keys", self.key, *options, status=None)
        shown = result.stdout + result.stderr
        for telling in ("canary", encoded("canary"), hashlib.sha256(OLD.encode()).hexdigest()[:8]):
            assert telling not in shown
        return result

    def report(self, repo, *options, key=LEAVER.key):
        result = self.run(
            getattr(repo, "path", repo), "-o", "json", *(("--key", key) if key else ()), *options
        )
        report = json.loads(result.stdout)
        assert (result.exit_code, report["errors"]) == (not report["ok"], [])
        assert report["ok"] == (not (key and (report["exposed"] or report["unknown"])))
        return report

    def exposed(self, repo, *options, **how):
        report = self.report(repo, *options, **how)
        assert report["unknown"] == []
        return {
            f"{each['file']}:{each['keyPath'].removeprefix('stringData.')}": each["because"]
            + " partly" * each["partly"]
            for each in report["exposed"]
        }

    def unknown(self, repo, *options, **how):
        return [(each["file"], each["reason"]) for each in self.report(repo, *options, **how)["unknown"]]


@pytest.fixture
def audit(tmp_path):
    return Audit(tmp_path)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_history_agrees_with_the_model(audit, seed):
    commits, files = random_history(random.Random(seed), 50, OWNER, LEAVER)
    known = known_to(LEAVER, {data for tree in commits.trees for data in tree.values()})
    expected = {
        (path, ".".join(spot))
        for path, file in files.items()
        for spot, value in file.values.items()
        if value in known
    }
    report = audit.report(commits.write(audit.folder / "repo"))
    assert {(each["file"], each["keyPath"]) for each in report["exposed"]} == expected
    assert (report["unknown"], report["commits"]) == ([], 50)


def test_a_longer_history_starts_no_more_processes(audit, monkeypatch):
    calls = []
    for steps in (2, 30):
        repo = random_history(random.Random(0), steps, OWNER, LEAVER)[0].write(audit.folder / str(steps))
        monkeypatch.setenv("GIT_TRACE", str(trace := audit.folder / f"trace-{steps}"))
        audit.report(repo)
        monkeypatch.delenv("GIT_TRACE")
        calls.append(re.findall(r"built-in: git (\S+)", trace.read_text()))
    assert calls[0] == calls[1]
    assert calls[0].count("cat-file") == 2


def test_the_way_out_with_the_real_sops(audit):
    repo, env = Repository(audit.folder / "repo"), {"SOPS_AGE_KEY_FILE": str(audit.key)}

    def sops(*arguments):
        call("sops", *arguments, cwd=repo.path, env=env)
        repo.commit()

    rules = f"creation_rules:\n  - age:\n      - {OWNER.key} # Olga\n"
    repo.write({".sops.yaml": f"{rules}      # Lee (laptop)\n      - {LEAVER.key}\n"})
    repo.write({"a.yaml": f"# was {OLD}x\none: {OLD}\ntwo:\n  - {OLD}2\n"})
    sops("encrypt", "-i", "a.yaml")
    repo.write({".sops.yaml": rules})
    sops("updatekeys", "-y", "a.yaml")
    sops("set", "a.yaml", '["one"]', f'"{NEW}"')
    assert audit.exposed(repo, key="lee") == {"a.yaml:one": "data-key", "a.yaml:two[0]": "recipient"}
    sops("rotate", "-i", "a.yaml")
    sops("set", "a.yaml", '["two"][0]', '"canary-second"')
    text = audit.run(repo.path, "--key", "Lee").stdout
    assert "Lee (laptop)" in text
    assert "under a data key that it had at " in text
    assert text.endswith("Exposed: 1 value to change, in 5 commits\n")
    sops("set", "a.yaml", '["one"]', f'"{OLD}x"')
    assert audit.exposed(repo) == {"a.yaml:one": "recipient"}
    call("sops", "set", "a.yaml", '["one"]', '"canary-third"', cwd=repo.path, env=env)
    assert [each["onlyInHead"] for each in audit.report(repo)["exposed"]] == [True]
    repo.commit()
    assert audit.run(repo.path, "--key", "lee").stdout.endswith("Out: 0 values to change, in 7 commits\n")


def test_rekey_points_to_access(audit):
    rules = json.dumps({"creation_rules": [{"age": OWNER.key}]}).encode()
    repo = audit.history({".sops.yaml": rules, "a.json": shared(password=OLD)})
    assert "keyhaul access --key" in run("rekey", repo.path, "--keys", audit.key).stdout
    assert audit.exposed(repo) == {"a.json:password": "recipient"}


KEY = "-----BEGIN PRIVATE KEY-----\nY2FuYXJ5IG9uZSBsaW5l\nY2FuYXJ5IG1vcmU=\n-----END PRIVATE KEY-----\n"
TOKEN = "canaryK2mXw9Lp4R"
JWT_HEADER = encoded('{"alg":"HS256","typ":"JWT"}')
DOCKER = json.dumps({"auths": {"r.example": {"auth": encoded(f"bot:{OLD}")}}})


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        (OLD, f"{OLD}\n", "recipient"),
        (OLD, encoded(encoded(OLD)), "recipient"),
        ("12", "12", "recipient"),
        (OLD, f"postgres://app:{OLD}@db/app", "recipient partly"),
        ("canary p@ss:w/rd", "run --with 'canary p@ss:w/rd' now", "recipient partly"),
        (f"postgres://app:{OLD}@db/app", OLD, "recipient"),
        (f"postgres://app:{OLD}@db/app", f"postgres://app:{OLD}@other/app", "recipient partly"),
        (f"level: 1\nlogin: {OLD}\n", f"level: 2\nlogin: {OLD}\n", "recipient partly"),
        (f"port 1\nrequirepass {OLD}\n", f"port 2\nrequirepass {OLD}\n", "recipient partly"),
        (f"[a]\nx = 1\nlogin = {OLD}\n", f"[a]\nx = 2\nlogin = {OLD}\n", "recipient partly"),
        (f"a: 1\npassword_db: {OLD}\n", f"a: 2\npassword_db: {OLD}\n", "recipient partly"),
        (KEY, f"a note\n{KEY}", "recipient partly"),
        (OLD, DOCKER, "recipient partly"),
        (DOCKER, OLD, "recipient"),
        (f"host: db.example.org\nlogin: {OLD}\n", f"host: db.example.org\nlogin: {NEW}\n", None),
        (f"postgres://app:{OLD}@db/app", f"postgres://app:{NEW}@db/app", None),
        (f"host=db user=app password={OLD}", f"host=db user=app password={NEW}", None),
        (f"{JWT_HEADER}.e30.{OLD}", f"{JWT_HEADER}.e30.{NEW}", None),
        (DOCKER, DOCKER.replace(encoded(f"bot:{OLD}"), encoded(f"bot:{NEW}")), None),
        (f"admin:$2y$10${OLD}", f"admin:$2y$10${NEW}", None),
        (f"# created: 2020-01-01T00:00:00Z\n{OLD}\n", f"# created: 2021-01-01T00:00:00Z\n{NEW}\n", None),
        (f"Bearer {OLD}", f"Bearer {NEW}", None),
        (f"port 6379\nrequirepass {OLD}\n", f"port 6379\nrequirepass {NEW}\n", None),
        (f"user: {TOKEN}\nv: 1", f"user: {TOKEN}\nv: 2", "recipient partly"),
        (f"{TOKEN},{OLD}", f"{TOKEN},{NEW}", "recipient partly"),
        (f"CREATE USER a WITH '{TOKEN}'", f"CREATE USER b WITH '{TOKEN}'", "recipient partly"),
        (json.dumps({TOKEN: "a"}), json.dumps({TOKEN: "b"}), "recipient partly"),
        ("canary&<1", "<p>canary&amp;&lt;1</p>", "recipient partly"),
        (OLD, encoded(gzip.compress(f"a: {OLD}\n".encode() * 3, mtime=0)), "recipient partly"),
    ],
)
def test_a_value_is_known_again_in_another_shape(audit, before, after, verdict):
    repo = audit.history({"a.json": shared(one=before)}, {"b.json": sealed(two=after)})
    assert audit.exposed(repo) == ({"b.json:two": verdict} if verdict else {})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (OLD, f"{OLD}2"),
        (f"mysql -p{OLD}", OLD),
        (OLD, OLD.upper()),
        ("k9x", "auth k9x\nport 5"),
        ("db: x7k2q\nv: 1", "db: x7k2q\nv: 2"),
        ("login: sesame\nv: 1", "login: sesame\nv: 2"),
        ("machine a login u password sesame", "machine b login u password sesame"),
    ],
)
def test_a_value_that_was_only_edited_is_unknown(audit, before, after):
    repo = audit.history({"a.json": shared(one=before)}, {"b.json": sealed(two=after)})
    assert audit.unknown(repo) == [
        ("b.json:stringData.two", "it has changed, but still has words that the key could read")
    ]
    for option in ("--accept-unknown", "--not-secret"):
        assert audit.exposed(repo, option, "b.json:*.two") == {}


def test_a_short_value_in_prose_is_unknown(audit):
    first = {"x.json": shared(x="canary-x"), "notes": b"Log in as admin with sesame, then 4821."}
    repo = audit.history(first, {"a.json": sealed(user="admin", password="sesame", code="4821")})
    assert [file for file, _ in audit.unknown(repo)] == [
        "a.json:stringData.code",
        "a.json:stringData.password",
    ]


def test_a_private_key_that_they_could_read_is_theirs(audit):
    cluster = Person()
    for first in (
        {"key.json": shared(key=encoded(f"# the cluster\n{OTHER.identity}\n"))},
        {"key.json": shared(x="canary-x"), "key.txt": str(OTHER.identity).encode()},
    ):
        first["next.json"] = sealed(OWNER, OTHER, key=str(cluster.identity))
        first["a.json"] = sealed(OWNER, cluster, password=OLD)
        repo = audit.history(first, {"a.json": sealed(password=OLD, fresh=NEW)})
        assert audit.exposed(repo) == {"a.json:password": "recipient"}
        assert audit.report(repo)["warnings"][0]["details"] == sorted([OTHER.key, cluster.key])


@pytest.mark.parametrize("kind", [("ed25519",), ("rsa", "-b", "2048", "-m", "PEM")])
def test_an_ssh_key_that_is_named_or_could_be_read(audit, kind):
    call("ssh-keygen", "-q", "-N", "", "-C", "lee@laptop", "-f", file := audit.folder / "ssh", "-t", *kind)
    public = file.with_suffix(".pub").read_text().strip()
    old = AgeKey(audit.key, f"{OWNER.key},{public}").encrypt(f"password: {OLD}\n")
    repo = audit.history(
        {"a.yaml": old, "k.json": shared(k=file.read_text())}, {"a.json": sealed(password=OLD)}
    )
    for key in (public, public.rpartition(" ")[0], "lee@laptop", LEAVER.key):
        assert audit.exposed(repo, key=key) == {"a.json:password": "recipient"}


def test_an_openpgp_key_that_could_be_read(audit):
    with gnupg_home() as home:
        cluster = home.generate("cluster")
        entry = {"fp": cluster.fingerprint, "enc": home.encrypt(bytes(32), cluster, "--armor").decode()}
        private = home.gpg("--armor", "--export-secret-keys", cluster.fingerprint).decode()
    lock = Lock(bytes(32), {"age": [OWNER.wrap(bytes(32))], "pgp": [entry]})
    first = {"a.json": sealed(lock=lock, password=OLD), "key.json": shared(key=encoded(private))}
    assert audit.exposed(audit.history(first, {"a.json": sealed(password=OLD)})) == {
        "a.json:password": "recipient"
    }


def test_a_kms_key_under_another_name(audit):
    def under(arn, **values):
        data_key = random.randbytes(32)
        kms = [{"arn": arn, "enc": encoded(arn), "aws_profile": ""}]
        return {"a.json": sealed(lock=Lock(data_key, {"age": [OWNER.wrap(data_key)], "kms": kms}), **values)}

    account = "arn:aws:kms:eu-west-1:111122223333"
    first = under(key := f"{account}:key/mrk-1234", password=OLD)
    replica = audit.history(first, under(key.replace("eu-west", "us-east"), password=NEW))
    assert audit.exposed(replica, key=key) == {"a.json:password": "recipient"}
    assert audit.exposed(audit.history(first, under(f"{account}:key/other", password=NEW)), key=key) == {}
    alias = audit.history(first, under(f"{account}:alias/prod", password=NEW))
    assert "under an alias" in audit.unknown(alias, key=key)[0][1]


def test_a_vault_key_under_another_address(audit):
    def under(host, name, **values):
        data_key = random.randbytes(32)
        vault = [
            {"vault_address": f"https://{host}", "engine_path": "sops", "key_name": name, "enc": host + name}
        ]
        return {
            "a.json": sealed(
                lock=Lock(data_key, {"age": [OWNER.wrap(data_key)], "hc_vault": vault}), **values
            )
        }

    first, key = under("a.invalid", "team", password=OLD), "https://a.invalid/v1/sops/keys/team"
    assert audit.exposed(audit.history(first, under("b.invalid", "other", password=NEW)), key=key) == {}
    moved = audit.history(first, under("b.invalid", "team", password=NEW))
    assert "another address" in audit.unknown(moved, key=key)[0][1]


def test_archives_and_the_ciphertext_of_other_tools(audit):
    def after(data, name="old"):
        return audit.history({name: data, "x.json": shared(x="canary-x")}, {"a.json": sealed(password=TOKEN)})

    old, tarred, zipped = shared(password=TOKEN), io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=tarred, mode="w:gz") as tar:
        (member := tarfile.TarInfo("a.json")).size = len(old)
        tar.addfile(member, io.BytesIO(old))
    with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.json", old)
    for data in (tarred.getvalue(), zipped.getvalue(), old.decode().encode("utf-16")):
        assert audit.exposed(after(data)) == {"a.json:password": "recipient"}
    assert audit.exposed(after(b"", f"{TOKEN}.txt")) == {"a.json:password": "clear"}
    assert audit.exposed(audit.history({"a.tgz": tarred.getvalue()})) == {"a.tgz:password": "recipient"}
    armored = call("age", "--armor", "-r", LEAVER.key, stdin=TOKEN.encode())
    inline = json.dumps({"password": armored.decode()}).encode()
    for data in (tarred.getvalue()[:-40], b"\x28\xb5\x2f\xfd...", armored, inline):
        assert [file for file, _ in audit.unknown(after(data))] == ["old"]


def test_what_a_folder_uses_from_outside_it(audit):
    files = {f"{name}/a.json": shared(password=OLD) for name in ("base", "linked", "unused")}
    files["clusters/prod/apps.yaml"] = b"spec:\n  path: ./apps/prod\n"
    files["apps/prod/kustomization.yaml"] = b"resources: [../../base]\n"
    repo = audit.history(files)
    (repo.path / "apps/prod/a.json").symlink_to("../../linked/a.json")
    assert list(audit.exposed(repo.path / "clusters/prod")) == [
        "base/a.json:password",
        "linked/a.json:password",
    ]


def test_only_the_server_knows_whether_the_clone_has_everything(audit):
    commits = Commits().add({"x.json": shared(x="canary-x")}).add({"a.json": shared(password=OLD)}, "side")
    server = commits.add({"a.json": sealed(password=OLD)}).write(audit.folder / "server")
    server.git("update-ref", "refs/pull/1/head", "side")
    server.git("branch", "--quiet", "-D", "side")
    call("git", "clone", "--quiet", server.url, cloned := audit.folder / "cloned")
    (pulled := Repository(audit.folder / "pulled")).git("init", "--quiet")
    pulled.git("pull", "--quiet", server.url, "main")
    for clone in (cloned, pulled):
        [(_, reason)] = audit.unknown(clone, "--accept-unknown", "*")
        assert reason.endswith("has branches, tags or pull requests that the clone lacks")
    Repository(cloned).git("fetch", "--quiet", "origin", "+refs/*:refs/fetched/*")
    Repository(cloned).git("update-ref", "-d", "refs/fetched/pull/1/head")
    assert audit.exposed(cloned) == {"a.json:password": "recipient"}
    (repo := Repository(cloned)).write({"a.json": sealed(password=NEW)}).commit()
    repo.write({"a.json": NEW.encode()}).git("stash", "--quiet")
    assert audit.exposed(repo) == {}
    for url in (audit.folder / "gone", "helper::somewhere"):
        repo.git("remote", "set-url", "origin", url)
        assert [file for file, _ in audit.unknown(repo)] == ["remote:origin"]
    assert audit.exposed(repo, "--accept-unknown", "remote:origin") == {}


def test_what_was_once_in_clear(audit):
    notes = f"key: |\n  {KEY.replace(chr(10), chr(10) + '  ')}\npin: 1234\nport: 77\n# try {OLD}, once\n"
    notes += 'quoted: "canary \\"q\\" \\\\ 1"\n'
    values = {"tls": KEY, "pin": "1234", "count": "77", "one": OLD, "two": NEW, "q": 'canary "q" \\ 1'}
    commits = Commits().add({"x.json": shared(x="canary-x"), "notes.yaml": notes.encode()})
    commits.add({"a.json": sealed(**values, said="canary-said")}, message="Set it to canary-said")
    expected = {f"a.json:{key}": "clear" for key in ("tls", "pin", "one", "q", "said")}
    assert audit.exposed(commits.write(audit.folder / "repo")) == expected


def test_what_is_in_clear_now(audit):
    template = b"apiVersion: v1\nkind: Secret\nstringData:\n  a: ${A}\n"
    now = {
        "values.yaml": f"db:\n  login: {OLD}\n".encode(),
        "run.sh": f"x {OLD}".encode(),
        "t.yaml": template,
    }
    repo = audit.history({"a.json": shared(password=OLD)}, now)
    assert audit.exposed(repo) == {"values.yaml:db.login": "clear", "run.sh:": "clear"}


def test_each_format_of_sops_and_a_file_that_was_decrypted(audit):
    everyone = AgeKey(audit.key, f"{OWNER.key},{LEAVER.key}")
    texts = {
        "a.env": f'ONE="{OLD}a"\n',
        "b.ini": f"[db]\ntwo = {OLD}b\n",
        "c.bin": f"{OLD}c\n",
        "d.yaml": f"list:\n  # a note\n  - {OLD}d\n---\nhook: {OLD}e\npolicy: IfNotPresent\npass: canary7\n",
    }
    files = {name: everyone.encrypt(text, name) for name, text in texts.items()}
    paths = (
        "a.env:ONE",
        "b.ini:db.two",
        "c.bin:",
        "d.yaml:list[0]",
        "d.yaml:hook",
        "d.yaml:policy",
        "d.yaml:pass",
    )
    assert audit.exposed(audit.history(files)) == dict.fromkeys(paths, "recipient")
    later = {"e.json": sealed(one=f"{OLD}a", three=f"{OLD}c"), "clear.yaml": texts["d.yaml"].encode()}
    assert audit.exposed(audit.history(files, later)) == {
        **dict.fromkeys(("e.json:one", "e.json:three"), "recipient"),
        **dict.fromkeys(("clear.yaml:list[0]", "clear.yaml:hook", "clear.yaml:pass"), "clear"),
    }


def test_a_sops_file_that_names_an_openpgp_key_by_another_id(audit):
    with gnupg_home() as home:
        lee = home.generate("lee")
        subkey = re.findall(r"fpr:+(\w+)", home.gpg("--with-colons", "--list-keys").decode())[1]
        entry = {"fp": lee.fingerprint[-16:], "enc": home.encrypt(bytes(32), lee, "--armor").decode()}
    lock = Lock(bytes(32), {"age": [OWNER.wrap(bytes(32))], "pgp": [entry]})
    repo = audit.history({"a.json": sealed(lock=lock, password=OLD)}, {"a.json": sealed(password=OLD)})
    for key in (lee.fingerprint, lee.fingerprint[-8:], subkey):
        assert audit.exposed(repo, key=key) == {"a.json:password": "recipient"}


def test_shares_add_up_over_versions_and_keys(audit):
    data_key = bytes(range(32))
    one, two = shamir.split(data_key, 2, 2)
    first, second = OWNER.wrap(one), OWNER.wrap(two)

    def version(*groups):
        lock = Lock(data_key, {"key_groups": [{"age": each} for each in groups], "shamir_threshold": 2})
        return {"a.json": sealed(lock=lock, password=OLD)}

    early = version([first, LEAVER.wrap(one)], [second, OTHER.wrap(two)])
    repo = audit.history(early)
    assert audit.exposed(repo) == {}
    assert "too few key groups" in audit.report(repo)["warnings"][0]["message"]
    assert audit.exposed(repo, "--key", OTHER.key) == {"a.json:password": "recipient"}
    repo = audit.history(early, version([first], [second, LEAVER.wrap(two)]))
    assert audit.exposed(repo) == {"a.json:password": "data-key"}


def test_a_sops_file_inside_a_value(audit):
    inner = shared(password=OLD)
    files = {
        "clear.json": Secret({("data", "in.json"): inner.decode()}, None).text,
        "outer.json": sealed(inner=sealed(moved=OLD, fresh=NEW).decode()),
    }
    repo = audit.history(files)
    assert audit.exposed(repo) == {
        "clear.json:data.in.json.stringData.password": "recipient",
        "outer.json:inner.stringData.moved": "recipient",
    }
    parts = [each["part"] for each in audit.report(repo, key=None)["files"]]
    assert parts == ["data.in.json", None, "stringData.inner"]


def test_uncommitted_files_a_folder_and_values_that_are_no_secret(audit):
    repo = audit.history({"old/a.json": shared(password=OLD, user="admin")})
    repo.write({"new/b.json": sealed(copy=OLD, user="admin", fresh=NEW)})
    assert audit.exposed(repo.path / "new") == {
        "new/b.json:copy": "recipient",
        "new/b.json:user": "recipient",
    }
    assert list(audit.exposed(repo.path / "new", "--not-secret", "*:*.user")) == ["new/b.json:copy"]
    (repo.path / "empty").mkdir()
    assert "Git has no file there" in audit.run(repo.path / "empty", "--key", LEAVER.key).stderr


def test_a_key_that_the_history_does_not_have_is_not_out(audit):
    repo = audit.history({"a.json": shared(password=OLD)}, {"a.json": sealed(password=NEW)})
    assert audit.exposed(repo) == {}
    for key in (LEAVER.key[:-1], LEAVER.key[:20], OTHER.key, "nobody", "DEADBEEF"):
        assert audit.unknown(repo, "--accept-unknown", "*", key=key) == [
            (None, f"the history has no key {key}")
        ]
    for key in ("", str(LEAVER.identity)):
        result = audit.run(repo.path, "--key", key)
        assert result.exit_code == 1
        assert "SECRET-KEY" not in result.stdout + result.stderr


def test_a_version_that_does_not_open_is_unknown(audit):
    last, lock = {"a.json": sealed(password=NEW)}, Lock.of([LEAVER])
    repo = audit.history({"a.json": sealed(lock=lock, password=OLD)}, last)
    assert audit.unknown(repo) == [("a.json", "no key opens this file")]
    assert "Unknown: 1 unknown" in audit.run(repo.path, "--key", LEAVER.key).stdout
    assert audit.unknown(repo, "--accept-unknown", f"a.json@{repo.git('rev-parse', 'HEAD')[:7]}")
    assert audit.exposed(repo, "--accept-unknown", f"a.json@{repo.git('rev-parse', 'HEAD~')[:7]}") == {}
    # It opens with the data key of a later version, to which we were added.
    added = Lock(lock.data_key, {"age": [*lock.block["age"], OWNER.wrap(lock.data_key)]})
    versions = [{"a.json": sealed(lock=lock, password=NEW)}, {"a.json": sealed(lock=added, password=OLD)}]
    assert audit.exposed(audit.history(*versions, last)) == {"a.json:password": "recipient"}
    good = shared(password=OLD)
    for damaged in (b"<<<<<<< HEAD\n" + good, good.replace(b'"password"', b'"renamed"'), good[:-300]):
        repo = audit.history({"a.json": damaged, "b.json": shared(b="canary-b")}, last)
        assert [file for file, _ in audit.unknown(repo)] == ["a.json"]


def test_a_clone_that_lacks_history_is_unknown(audit):
    kept = {"b.json": sealed(lock=Lock.of([LEAVER, OWNER], [OWNER]), b="canary-b")}
    repo = audit.history({"d/a.json": shared(password=OLD)}, {"d/a.json": sealed(password=OLD), **kept})
    repo.git("config", "uploadpack.allowFilter", "true")
    for number, (options, reason) in enumerate(
        [
            (["--depth=1", "--no-single-branch"], "the clone is shallow"),
            (["--single-branch"], "the clone fetches only some branches of origin"),
            (["--no-tags"], "the clone fetches no tags"),
            (["--filter=blob:none"], "the clone lacks this version"),
            (["--filter=tree:0"], "the clone lacks some commits or folders"),
        ]
    ):
        clone = audit.folder / f"clone-{number}"
        call("git", "clone", "--quiet", *options, repo.url, clone, env={"GIT_NO_LAZY_FETCH": "0"})
        assert [why for _, why in audit.unknown(clone)] == [reason]
    folder = Repository(audit.folder / "folder").write(kept)
    assert audit.unknown(folder) == [(None, "this is no Git clone, so there is no history")]


def test_history_that_was_forced_away_and_submodules(audit):
    repo = audit.history({"a.json": shared(password=OLD)})
    call("git", "clone", "--quiet", repo.url, clone := audit.folder / "clone")
    repo.write({"a.json": sealed(password=OLD)}).commit()
    repo.git("reset", "--quiet", "--hard", repo.git("commit-tree", "HEAD^{tree}", "-m", "Afresh"))
    Repository(clone).git("fetch", "--quiet")
    Repository(clone).git("reset", "--quiet", "--hard", "origin/main")
    assert audit.exposed(clone) == {"a.json:password": "recipient"}
    inner = audit.history({"in.json": shared(password=OLD)}, {"in.json": sealed(password=OLD)})
    repo.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", inner.url, "sub")
    repo.commit()
    assert audit.exposed(repo) == {"a.json:password": "recipient", "sub/in.json:password": "recipient"}
    repo.git("submodule", "--quiet", "deinit", "sub")
    assert ("sub", "this submodule is not checked out") in audit.unknown(repo)


def test_git_secret_and_git_crypt(audit):
    with gnupg_home() as home:
        olga, lee, newcomer = map(home.generate, ("olga", "lee", "newcomer"))
        audit.key.write_bytes(olga.file.read_bytes())
        crypt_key, later_key = (KEY_FILES[name].read_bytes() for name in ("default", "dev"))
        keyring = (home.path / "pubring.kbx").read_bytes()
        both = ("--recipient", lee.fingerprint)
        copies = (
            f".git-crypt/keys/default/0/{olga.fingerprint}.gpg",
            f".git-crypt/keys/default/0/{lee.fingerprint}.gpg",
        )
        first = {
            ".gitsecret/keys/pubring.kbx": keyring,
            "app.env.secret": home.encrypt(f"A={OLD}\nB={OLD}b\n".encode(), olga, *both),
            copies[0]: home.encrypt(crypt_key, olga),
            copies[1]: home.encrypt(crypt_key, lee),
        }
        second = {
            "app.env.secret": home.encrypt(f"A={OLD}\nB=canary-second\n".encode(), olga),
            copies[0]: first[copies[0]],
            "later.yaml": crypted(f"password: {NEW}c\n"),
            ".gitattributes": b"later.yaml filter=git-crypt\n",
        }
        third = {**second, copies[0]: home.encrypt(later_key, olga)}
        third["later.yaml"] = parse_keys(later_key)[0].encrypt(b"password: canary-third\n")
        hidden = {**first, "x.secret": home.encrypt(b"canary-x", olga, "--hidden-recipient", lee.fingerprint)}
        strange = {
            copies[1]: first[copies[1]],
            "x.secret": home.encrypt(b"canary-x", newcomer, "-r", olga.fingerprint),
        }
    repo = audit.history(first, second)
    expected = {"app.env.secret:A": "recipient", "later.yaml:password": "git-crypt"}
    for key in (
        lee.fingerprint,
        lee.fingerprint[-16:].lower(),
        f"0x{lee.fingerprint[-8:]}",
        "lee@example.invalid",
    ):
        assert audit.exposed(repo, key=key) == expected
    assert audit.exposed(repo, key=newcomer.fingerprint) == {}
    assert audit.exposed(repo, key="git-crypt") == {"later.yaml:password": "git-crypt"}
    readers = {
        each["file"]: [key["key"] for key in each["groups"][0]]
        for each in audit.report(repo, key=None)["files"]
    }
    assert readers == {"app.env.secret": [olga.fingerprint], "later.yaml": ["key default", olga.fingerprint]}
    unlock(repo, {"later.yaml": f"password: {NEW}c\nmore: {NEW}e\n"})
    assert audit.exposed(repo, key="lee") == {**expected, "later.yaml:more": "git-crypt"}
    assert audit.exposed(audit.history(first, second, third), key="lee") == {"app.env.secret:A": "recipient"}
    assert audit.unknown(audit.history(hidden), key="lee") == [
        ("x.secret", "it does not say whom it is encrypted to")
    ]
    assert "whose subkey" in audit.unknown(audit.history(strange), key=lee.fingerprint)[0][1]
    age = ("--keys", OWNER.saved(audit.folder / "age.agekey"))
    for leak in (
        {"ci.json": shared(key=encoded(crypt_key))},
        {"key": crypt_key},
        {"ci.txt": encoded(b"=" + crypt_key).encode()},
    ):
        found = audit.exposed(audit.history({**leak, "x.json": shared(x="canary-x")}, second), *age)
        assert found == {"later.yaml:password": "git-crypt"}
    assert audit.exposed(audit.history({"x.json": shared(key=encoded(later_key))}, second), *age) == {}
    unrecorded = audit.history({**first, copies[0]: b"", copies[1]: b"", "later.yaml": second["later.yaml"]})
    options = ("--keys", KEY_FILES["default"])
    assert audit.exposed(unrecorded, *options, key="lee")["later.yaml:password"] == "git-crypt"
    assert "who has its git-crypt key" in audit.unknown(unrecorded, *options, key="newcomer")[0][1]


def certificate(end):
    key, name = ed25519.Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=canary")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), end)
    return builder.sign(key, None).public_bytes(serialization.Encoding.PEM).decode()


def test_readers_by_file_and_cluster_with_ages_and_certificates(audit):
    rules = (
        f"keys:\n  - &olga {OWNER.key}\n  # Lee\n  - {LEAVER.key}\n  - {OTHER.key} # the cluster\n"
        "creation_rules:\n  - age: *olga\n"
    )
    files = {".sops.yaml": rules.encode()}
    for name in ("prod", "test"):
        files[f"clusters/{name}/apps.yaml"] = (
            "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\n"
            f"metadata: {{name: apps, namespace: flux-system}}\nspec:\n  path: ./apps/{name}\n  prune: true\n"
            "  interval: 1m\n  sourceRef: {kind: GitRepository, name: flux-system}\n"
        ).encode()
        files[f"apps/{name}/kustomization.yaml"] = b"resources: [a.json]\n"
    pem = certificate(datetime(2021, 2, 3))
    files["apps/prod/a.json"] = Secret({("data", "crt"): pem}, Lock.of([OWNER, OTHER], [OWNER])).text
    repo = audit.history(
        {"a.json": shared(kept=OLD, changed=f"{OLD}2")},
        {**files, "apps/test/a.json": shared(kept=OLD, changed=NEW)},
    )
    report = audit.report(repo, key=None)

    def day(number):
        return f"{datetime.fromtimestamp(START + number * DAY, UTC):%Y-%m-%dT%H:%M:%SZ}"

    assert [(each["keyPath"], each["since"], each["expires"]) for each in report["values"]] == [
        ("data.crt", day(2), ["2021-02-03T00:00:00Z"]),
        ("stringData.changed", day(2), []),
        ("stringData.kept", day(1), []),
    ]
    assert {
        cluster["name"]: [
            (*each["reader"]["names"], each["files"], each["sharedFiles"]) for each in cluster["readers"]
        ]
        for cluster in report["clusters"]
    } == {
        "clusters/prod": [("olga", 1, 0), ("the cluster", 0, 1)],
        "clusters/test": [("olga", 1, 0), ("Lee", 1, 0)],
    }
    text = audit.run(repo.path).stdout
    assert "2 of: [olga, the cluster] [olga]" in text
    assert "expired 2021-02-03" in text
    keyless = json.loads(run("access", repo.path, "-o", "json").stdout)
    assert (keyless["files"], keyless["values"], keyless["unknown"]) == (report["files"], [], [])
