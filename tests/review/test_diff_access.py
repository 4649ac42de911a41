"""Recipients that come and go between two commits, in files that the real sops and gpg wrote."""

import base64
import json

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from keyhaul.cli.root import root
from tests.support.flux import kustomization
from tests.support.helm import chart_files, release
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.kustomize import under
from tests.support.manifests import manifest, secret
from tests.support.pgp import gnupg_home
from tests.support.sops import PLAIN, Sops
from tests.support.tools import call
from tests.support.vault import ROOT_TOKEN, vault_server


@pytest.fixture(scope="module")
def keys(isolated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return {name: AgeKey.generate(folder / f"{name}.key") for name in "ABC"}


@pytest.fixture
def rule(keys):
    def make(groups, threshold=0, **more):
        """`groups` is like "AB C"."""
        listed = [{"age": [keys[name].recipient for name in group]} for group in groups.split()]
        return {"key_groups": listed, "shamir_threshold": threshold, **more}

    return make


@pytest.fixture
def seal(rule, tmp_path):
    def make(groups, threshold=0, text=None, name=None):
        options = () if name else SECRET_DATA
        data = text or (PLAIN if name else secret("db", password="x").encode())
        return Sops(tmp_path).encrypt(data, name or "a.yaml", *options, **rule(groups, threshold))

    return make


@pytest.fixture
def access(repo, keys):
    """Commits the first files, writes the second over them, and tells each change in short."""
    letters = {key.recipient: name for name, key in keys.items()}

    def run(base, changes, *options):
        repo.write(base).commit()
        repo.remove(*(name for name, content in changes.items() if content is None))
        repo.write({name: content for name, content in changes.items() if content is not None})
        found = json.loads(diff(repo, *(options or ["--no-keys"]), "-o", "json"))
        assert found["errors"] == []
        return [
            (
                each["change"],
                letters.get(each["recipient"], each["recipient"]),
                *(at["file"] for at in each["places"]),
            )
            for each in found["access"]
        ]

    return run


def diff(repo, *options, status=None):
    result = CliRunner().invoke(root, ["diff", str(repo.path), "--base=HEAD", *map(str, options)])
    assert status in (None, result.exit_code), result.output
    return result.stdout


def config(*rules):
    return json.dumps({"creation_rules": rules})


def holder(inner):
    return manifest("v1", "Secret", "s", data={"config.yaml": base64.b64encode(inner).decode()})


@pytest.mark.parametrize("has_key", [False, True])
def test_it_comes_first_in_every_format(repo, keys, seal, has_key):
    repo.write({"db.yaml": seal("AB")}).commit()
    repo.write({"db.yaml": seal("AC"), "a.yaml": secret("a")})
    flag = f"--keys={keys['A'].file}" if has_key else "--no-keys"
    added = f"+ recipient added: age {keys['C'].recipient} (db.yaml)"
    removed = f"- recipient removed: age {keys['B'].recipient} (db.yaml)"
    text = diff(repo, flag, status=1)
    assert text.startswith(f"{added}\n    db.yaml\n\n{removed}\n")
    assert ": 1 recipient added, 1 recipient removed, 1 created" in text
    assert f"```diff\n{added}\n{removed}\n" in diff(repo, flag, "-o", "markdown", status=1)
    assert json.loads(diff(repo, flag, "-o", "json", status=1))["access"][0] == {
        "change": "added",
        "provider": "age",
        "recipient": keys["C"].recipient,
        "before": [],
        "after": [],
        "places": [{"file": "db.yaml", "part": None, "groups": []}],
    }


def test_it_is_a_change_by_itself(repo, keys, seal):
    repo.write({"db.yaml": seal("A")}).commit()
    env = {"SOPS_AGE_KEY_FILE": str(keys["A"].file)}
    call("sops", "rotate", "-i", "db.yaml", cwd=repo.path, env=env)
    diff(repo, "--keys", keys["A"].file, status=0)
    call("sops", "rotate", "-i", "--add-age", keys["B"].recipient, "db.yaml", cwd=repo.path, env=env)
    assert diff(repo, "--keys", keys["A"].file, status=1).endswith(": 1 recipient added\n")


def test_every_format_even_where_no_unit_reads_it(access, seal):
    texts = {".x/a.env": b"A=1\n", ".x/b.ini": b"[a]\nb=1\n", ".x/c.json": b'{"a":1}', ".x/d.pem": b"\xff"}
    base, head = ({k: seal(who, text=v, name=k[3:]) for k, v in texts.items()} for who in ("A", "AB"))
    assert access(base | {"db.yaml": seal("A")}, head) == [("added", "B", *texts)]


def test_a_repository_whose_units_read_nothing_encrypted(access, seal):
    base, head = ({".x/a.yaml": seal(who)} for who in ("A", "AB"))
    assert access(base, head) == [("added", "B", ".x/a.yaml")]


def test_pgp_and_vault(access, keys, tmp_path):
    own, sops = {"age": keys["A"].recipient}, Sops(tmp_path)
    with gnupg_home() as home, vault_server(tmp_path) as vault:
        others = {"pgp": home.generate("new").fingerprint}
        others["hc_vault_transit_uri"] = f"{vault.url}/v1/team/transit/keys/sops"
        wider = sops.encrypt(env={**home.env, "VAULT_TOKEN": ROOT_TOKEN}, **own, **others)
    assert access({"v.yaml": sops.encrypt(**own)}, {"v.yaml": wider}) == [
        ("added", f"{vault.url}/team/transit/sops", "v.yaml"),
        ("added", others["pgp"], "v.yaml"),
    ]


@pytest.mark.parametrize(
    ("provider", "entry", "name"),
    [
        ("kms", {"arn": "arn:k", "role": "arn:r", "context": {"a": "b"}}, "arn:k, role arn:r, context a:b"),
        ("gcp_kms", {"resource_id": "projects/p/k"}, "projects/p/k"),
        (
            "azure_kv",
            {"vault_url": "https://v.invalid", "name": "k", "version": "1"},
            "https://v.invalid/k/1",
        ),
        ("hckms", {"key_id": "region:id"}, "region:id"),
        ("of_the_future", {"key_id": "k"}, "k"),
    ],
)
def test_key_services(access, seal, provider, entry, name):
    file = json.loads(before := seal("A", text=b'{"a": "b"}', name="a.json"))
    file["sops"][provider] = [{**entry, "enc": "x"}]
    assert access({"a.json": before}, {"a.json": json.dumps(file)}) == [("added", name, "a.json")]


@pytest.mark.parametrize(
    ("before", "after", "told"),
    [
        (("A B C", 3), ("A B C", 2), [("regrouped", None)]),
        (("A B",), ("AB",), [("regrouped", None)]),
        (("A B",), ("A AB",), [("regrouped", None)]),
        (("A B",), ("A BC",), [("added", "C")]),
        (("A B",), ("A B C", 2), [("added", "C"), ("regrouped", None)]),
        (("A BC",), ("CB A",), []),
    ],
)
def test_key_groups(access, seal, before, after, told):
    assert [each[:2] for each in access({"a.yaml": seal(*before)}, {"a.yaml": seal(*after)})] == told


def test_a_move_hides_nothing_and_is_no_news_by_itself(access, seal):
    same, prod, dev = seal("AB", name="a.yaml"), seal("A"), seal("AC")
    base = {"a.yaml": same, ".x/prod/db.yaml": prod, ".x/dev/db.yaml": dev}
    moved = dict.fromkeys(base) | {"b.yaml": same, ".y/prod/s.yaml": seal("AC"), ".y/dev/s.yaml": dev}
    assert access(base, moved) == [("added", "C", ".y/prod/s.yaml")]


@pytest.mark.parametrize("has_rule", [False, True])
def test_a_new_file_is_news_only_with_an_unusual_key(access, seal, rule, has_rule):
    base = {".sops.yaml": config(rule("AB"))} if has_rule else {"db.yaml": seal("AB")}
    new = {"x/a.yaml": seal("AB", name="a.yaml"), "x/b.yaml": seal("AC", name="a.yaml")}
    assert access(base, new) == [("added", "C", "x/b.yaml")]


def test_a_file_inside_a_secret(access, seal):
    before, after = (seal(who, name="a.yaml") for who in ("AB", "AC"))
    base = {"s.yaml": holder(before), "t.yaml": secret("t", **{"c.yaml": before.decode()})}
    head = {"s.yaml": holder(after), "t.yaml": secret("t", **{"c.yaml": after.decode()})}
    assert access(base, head) == [("added", "C", *base), ("removed", "B", *base)]


def test_a_key_shows_one_inside_an_encrypted_secret(access, seal, keys):
    base, head = (
        {"s.yaml": seal("A", text=holder(seal(who, name="a.yaml")).encode())} for who in ("A", "AB")
    )
    assert access(base, head, "--keys", keys["A"].file) == [("added", "B", "s.yaml")]


def test_rules(access, seal, rule, repo):
    prod, rest = rule("A", path_regex="prod"), rule("AB")
    base = {".sops.yaml": config(prod, rest), "prod.yaml": seal("A")}
    assert access(base, {".sops.yaml": config(prod, rule("AC"))}) == [
        ("added", "C", ".sops.yaml"),
        ("removed", "B", ".sops.yaml"),
    ]
    assert access(base, {".sops.yaml": config(rest, prod)}) == [("added", "B", ".sops.yaml")]
    assert access(base, {".sops.yaml": "# why\n" + config(prod, rest)}) == []
    assert access(base, {"x/.sops.yaml": config(rule("C"))}) == [("added", "C", "x/.sops.yaml")]
    assert access(base, {".sops.yaml": config({"age": "mistyped"})}) != [("added", "mistyped", ".sops.yaml")]
    assert "recipients are not compared" in diff(repo, "--no-keys", "-o", "json")


def test_a_path_leaves_out_other_clusters(access, seal, rule):
    def tree(who):
        files = {".sops.yaml": config(*(rule(who[env], path_regex=env) for env in who))}
        for env in who:
            files[f"clusters/{env}/u.yaml"] = kustomization("apps", f"apps/{env}") + release()
            files[f"apps/{env}/kustomization.yaml"] = "resources: [db.yaml]\n"
            files[f"apps/{env}/db.yaml"] = seal(who[env])
        return files | under("chart", chart_files() | {"secrets.yaml": seal(who["prod"], name="a.yaml")})

    base, head = tree({"prod": "A", "dev": "A"}), tree({"prod": "AB", "dev": "AC"})
    assert access(base, head, "--no-keys", "--path=clusters/prod") == [
        ("added", "B", "apps/prod/db.yaml", "chart/secrets.yaml", ".sops.yaml")
    ]


@pytest.mark.parametrize("keyring", ["pubring.kbx", "pubring.gpg"])
def test_git_secret(access, keyring):
    with gnupg_home() as home:
        if keyring == "pubring.gpg":
            (home.path / keyring).touch()

        def tree(*users):
            more = [f"--recipient={each.fingerprint}" for each in users[1:]]
            return {
                ".gitsecret/paths/mapping.cfg": "db.yaml\n",
                f".gitsecret/keys/{keyring}": (home.path / keyring).read_bytes(),
                "db.yaml.secret": home.encrypt(secret("db").encode(), users[0], *more),
            }

        base = tree(old := home.generate("old"))
        head = tree(old, new := home.generate("new"))
    assert access(base, head) == [("added", new.fingerprint, "db.yaml.secret", ".gitsecret/keys")]
    assert access(head, base) == [("removed", new.fingerprint, "db.yaml.secret", ".gitsecret/keys")]


def test_git_crypt(access):
    with gnupg_home() as home:
        old, new = home.generate("old"), home.generate("new")
        for_old, for_new = (home.encrypt(b"key", each) for each in (old, new))
    base = {f".git-crypt/keys/default/0/{old.fingerprint}.gpg": for_old}
    added = {f".git-crypt/keys/dev/0/{new.fingerprint}.gpg": for_new}
    assert access(base, added) == [("added", new.fingerprint, ".git-crypt/keys/dev")]
    assert [each[0] for each in access(base, dict.fromkeys(base, for_new))] == ["added", "removed"]
    base = {".gitattributes": "a filter=git-crypt\n", "a": b"\0GITCRYPT\0" + b"1" * 20}
    head = {".gitattributes": "a filter=git-crypt-dev\n", "a": b"\0GITCRYPT\0" + b"2" * 20}
    assert access(base, head) == [("added", "key dev", "a"), ("removed", "key default", "a")]


def test_names_stay_text_and_a_private_key_is_not_shown(access, keys, repo):
    awkward = "```</details><img/src=x>@someone[a](b)\n#title\x1b[2J"
    private = keys["A"].file.read_text().split()[-1]
    access(
        {}, {"`<b>\n/.sops.yaml": config({"pgp": [awkward, private], "path_regex": awkward.replace("[", "")})}
    )
    text, comment = diff(repo, status=1), diff(repo, "-o", "markdown", status=1)
    assert "2 recipients added" in text
    assert not any(each in text + comment for each in ("\x1b", "\n#title", private))
    page = MarkdownIt().render(comment)
    assert not any(each in page for each in ("<img", "<a ", "<b>", "<h1"))
