"""Edits of a repository's files, against the real sops, gpg and git."""

import json
import random
import re
from contextlib import ExitStack

import pytest
import yaml

from keyhaul.errors import InputError, IntegrityError, KeyhaulError, NoKeyError
from keyhaul.images.workspace import Value, Workspace
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.pgp.packets import recipients_of
from keyhaul.secrets.opener import Opener
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.url import GitUrl
from keyhaul.yamlio.objects import leaves, load_yaml
from tests.support.git_crypt import KEY_FILES, crypted, unlock
from tests.support.pgp import gnupg_home
from tests.support.random_files import RULES, RandomFiles
from tests.support.repository import Repository
from tests.support.sops import CANARY, RefusedError, Sops, failure, told
from tests.support.tools import OLDER_SOPS, SOPS

MARKED = f"""\
first: a:1 # {{"$imagepolicy": "first"}}
password: {CANARY}
values:
  image:
    # a note
    tag: v1 # {{"$imagepolicy": "tag"}}
    # old: v0 # {{"$imagepolicy": "commented out"}}
    other: x
  list:
    - a:1 # {{"$imagepolicy": "item"}}
    - plain
    - image: b:1 # {{"$imagepolicy": "first key"}}
      name: b
  after: c:1 # {{"$imagepolicy": "after"}}
---
second: d:1 # {{"$imagepolicy": "second"}}
"""
PLACES = {
    "first": (0, ("first",)),
    "tag": (0, ("values", "image", "tag")),
    "item": (0, ("values", "list", 0)),
    "first key": (0, ("values", "list", 2, "image")),
    "after": (0, ("values", "after")),
    "second": (1, ("second",)),
}


@pytest.fixture
def workspace_of(repo, age_key):
    with ExitStack() as stack:

        def workspace(files, keys=(age_key.file,), snapshot=None, **options):
            opener = Opener(stack.enter_context(Keyring(keys, None)), **options)
            return Workspace(Files(snapshot or FolderSnapshot(repo.write(files).path), opener))

        yield workspace


@pytest.fixture
def sops(tmp_path):
    return Sops(tmp_path)


def markers(workspace, name="a.yaml"):
    found = workspace.values(name, marked="$imagepolicy")
    return {json.loads(each.comment)["$imagepolicy"]: (each.document, each.path) for each in found}


def changed_lines(old: bytes, new: bytes) -> list[bytes]:
    """Apart from those that every edit renews."""
    pairs = zip(old.split(b"\n"), new.split(b"\n"), strict=True)
    return [b for a, b in pairs if a != b and not re.match(rb'\s+"?(mac|lastmodified)"?:', b)]


def test_a_clear_file(workspace_of):
    old = b"\xef\xbb\xbf" + MARKED.replace("\n", "\r\n", 7).encode()
    workspace = workspace_of({"a.yaml": old})
    assert markers(workspace) == PLACES
    assert Value(*PLACES["tag"], "v1", 6, '{"$imagepolicy": "tag"}', False) in workspace.values("a.yaml")
    workspace.set("a.yaml", *PLACES["tag"], "v1")
    assert workspace.changed() == {}
    workspace.set("./a.yaml", *PLACES["tag"], "1.10")
    assert workspace.changed() == {"a.yaml": old.replace(b"tag: v1", b'tag: "1.10"')}
    assert workspace.documents("a.yaml")[0]["values"]["image"]["tag"] == "1.10"


def test_a_marker_above_an_item_is_its_own(workspace_of):
    text = 'l:\n# {"$imagepolicy": "a"}\n- x\n# - old # {"$imagepolicy": "b"}\n- z\n'
    text += '# {"$imagepolicy": "c"}\nk: v\n'
    assert markers(workspace_of({"a.yaml": text})) == {"a": (0, ("l", 0))}


def test_a_collection_is_set_member_by_member(workspace_of):
    workspace = workspace_of({"a.yaml": "images:\n- name: 'a' # mine\n  digest: d\n- name: b\n"})
    workspace.set("a.yaml", 0, ("images",), [{"name": "a", "newTag": "2"}])
    workspace.set("new/b.yaml", 0, ("helm", "parameters", 0), {"name": "x"})
    workspace.remove("a.yaml", 0, ("absent",))
    assert workspace.changed() == {
        "a.yaml": b"images:\n- name: 'a' # mine\n  newTag: \"2\"\n",
        "new/b.yaml": b"helm:\n  parameters:\n  - name: x\n",
    }


@pytest.mark.parametrize("release", [SOPS, OLDER_SOPS[0]])
@pytest.mark.parametrize(
    "rule",
    [
        {},
        {"encrypted_regex": "^(password|tag)$"},
        {"encrypted_regex": "^password$", "mac_only_encrypted": True},
        {"unencrypted_comment_regex": '"(tag|after)"'},
        {"encrypted_comment_regex": "a note"},
    ],
)
def test_marked_values_of_a_sops_file(workspace_of, tmp_path, programs, age_key, release, rule):
    sops = Sops(tmp_path, programs[release] / "sops")
    old = sops.encrypt(MARKED.encode(), "a.yaml", age=age_key.recipient, **rule)
    workspace = workspace_of({"a.yaml": old})
    assert markers(workspace) == PLACES
    expected = MARKED
    for each in workspace.values("a.yaml", marked="$imagepolicy"):
        workspace.set("a.yaml", each.document, each.path, "1.10")
        expected = expected.replace(f" {each.text} #", ' "1.10" #')
    new = workspace.changed()["a.yaml"]
    assert list(yaml.safe_load_all(sops.decrypt(new, "a.yaml", age_key.file))) == list(
        yaml.safe_load_all(expected)
    )
    assert len(changed_lines(old, new)) == len(PLACES)
    assert (new.count(b"ENC["), CANARY.encode() in new) == (old.count(b"ENC["), CANARY.encode() in old)
    assert markers(workspace_of({"a.yaml": new})) == PLACES


def test_what_is_added_to_a_sops_file_follows_its_rule(workspace_of, sops, age_key):
    old = sops.encrypt(
        b"values:\n  l:\n  # c\n  - a\n", "a.yaml", age=age_key.recipient, encrypted_regex="^values$"
    )
    workspace = workspace_of({"a.yaml": b"\xef\xbb\xbf" + old.replace(b"\n", b"\r\n")})
    workspace.set("a.yaml", 0, ("values", "l", 1), {"tag": CANARY})
    workspace.set("a.yaml", 0, ("open",), "visible")
    workspace.remove("a.yaml", 0, ("values", "l", 0))
    new = workspace.changed()["a.yaml"]
    assert yaml.safe_load(sops.decrypt(new, "a.yaml", age_key.file)) == {
        "values": {"l": [{"tag": CANARY}]},
        "open": "visible",
    }
    assert CANARY.encode() not in new
    assert b"\r\nopen: visible\r\nsops:\r\n" in new
    assert [(each.text, each.is_secret) for each in workspace.values("a.yaml")] == [
        (CANARY, True),
        ("visible", False),
    ]
    assert "can be changed" in failure(InputError, workspace.set, "a.yaml", 0, ("sops", "version"), "1")


def test_a_file_that_sops_took_for_binary(workspace_of, sops, age_key):
    workspace = workspace_of({"a.enc": sops.encrypt(MARKED.encode(), "a.enc", age=age_key.recipient)})
    assert markers(workspace, "a.enc") == PLACES
    workspace.set("a.enc", *PLACES["tag"], "v2")
    assert sops.decrypt(workspace.changed()["a.enc"], "a.enc", age_key.file).decode() == MARKED.replace(
        "v1", "v2"
    )


@pytest.mark.parametrize("name", ["a.yaml", "a.json"])
def test_random_sops_files(workspace_of, sops, age_key, name):
    tried = 0
    for seed in range(28):
        files, pick = RandomFiles(seed), random.Random(seed).choice
        rule = {**RULES[seed % len(RULES)], "mac_only_encrypted": seed % 3 == 0}
        try:
            old = sops.encrypt(
                files.yaml() if name == "a.yaml" else files.json(), name, age=age_key.recipient, **rule
            )
            before = sops.decrypt(old, name, age_key.file)
        except RefusedError:  # sops cannot read all that it writes
            continue
        workspace = workspace_of({name: old})
        if not (values := workspace.values(name)):
            assert not workspace.problems, seed
            continue
        chosen, value = (
            pick(values),
            pick(["1.10", "true", "v2", "r/i:2@sha256:0f", "2026-01-01", "a: #b", 7]),
        )
        workspace.set(name, chosen.document, chosen.path, value)
        new = workspace.changed()[name]
        read = load_yaml if name == "a.yaml" else lambda data: [json.loads(data)]
        expected = dict(leaves(read(before))) | {(chosen.document, *chosen.path): value}
        assert repr(dict(leaves(read(sops.decrypt(new, name, age_key.file))))) == repr(expected), seed
        lost = set(re.findall(rb"ENC\[.*?\]", old)) - set(re.findall(rb"ENC\[.*?\]", new))
        assert len(lost) == 1 + chosen.is_secret, seed
        tried += 1
    assert tried >= 20


@pytest.mark.parametrize("ignore_mac", [False, True])
def test_a_broken_mac_is_never_renewed(workspace_of, sops, age_key, ignore_mac):
    old = sops.encrypt(MARKED.encode(), "a.yaml", age=age_key.recipient, encrypted_regex="^password$")
    workspace = workspace_of({"a.yaml": old.replace(b"other: x", b"other: z")}, ignore_mac=ignore_mac)
    assert "a.yaml: MAC mismatch" in failure(IntegrityError, workspace.set, "a.yaml", *PLACES["tag"], "v2")
    assert (markers(workspace), markers(workspace), workspace.changed()) == ({}, {}, {})
    assert ["MAC mismatch" in told(each) for each in workspace.problems] == [True]


@pytest.mark.parametrize("stands_in", [False, True])
def test_without_a_key_only_files_that_could_hold_a_marker_are_reported(workspace_of, age_key, stands_in):
    files = {
        "a.yaml": age_key.encrypt(MARKED),
        "short.yaml": age_key.encrypt("a: b # short\n"),
        "broken.yaml": "{{ not YAML",
        "crypt.yaml": crypted(MARKED),
    }
    workspace = workspace_of(files, keys=(), stands_in=stands_in)
    assert [markers(workspace, name) for name in files] == [{}] * 4
    assert [each.file for each in workspace.problems] == ["a.yaml", "crypt.yaml"]
    for name in ("a.yaml", "crypt.yaml"):
        assert name in failure(NoKeyError, workspace.set, name, *PLACES["tag"], "v2")
    assert workspace.changed() == {}


def test_git_crypt_keeps_its_key(workspace_of, repo):
    files = {".gitattributes": "*.yaml filter=git-crypt-dev\n", "a.yaml": crypted(MARKED, "dev")}
    workspace = workspace_of(files, keys=tuple(KEY_FILES.values()))
    assert all(each.is_secret for each in workspace.values("a.yaml"))
    workspace.set("a.yaml", *PLACES["tag"], "v2")
    assert "git-crypt is to encrypt" in failure(InputError, workspace.set, "new.yaml", 0, ("a",), "b")
    assert workspace.changed() == {"a.yaml": crypted(MARKED.replace("v1", "v2"), "dev")}
    repo.commit()
    unlock(repo, {"a.yaml": MARKED})
    unlocked = workspace_of({})
    unlocked.set("a.yaml", *PLACES["tag"], "v2")
    assert unlocked.changed() == {"a.yaml": MARKED.replace("v1", "v2").encode()}


def test_git_secret_keeps_its_readers(workspace_of, repo):
    with gnupg_home() as home:
        agent, person, later = home.generate("agent"), home.generate("person"), home.generate("later")
        old = home.encrypt(MARKED.encode(), agent, "--recipient", person.fingerprint)
        keyring = ".gitsecret/keys/pubring"
        files = {"a.yaml.secret": old, f"{keyring}.kbx": (home.path / "pubring.kbx").read_bytes()}
        workspace = workspace_of(files, keys=(agent.file,))
        workspace.set("a.yaml", *PLACES["tag"], "v2")
        ((name, new),) = workspace.changed().items()
        assert (name, recipients_of(new)) == ("a.yaml.secret", recipients_of(old))
        assert home.gpg("--decrypt", stdin=new).decode() == MARKED.replace("v1", "v2")

        repo.remove(f"{keyring}.kbx")
        fewer = home.gpg("--export", agent.fingerprint, later.fingerprint)
        workspace = workspace_of({f"{keyring}.gpg": fewer}, keys=(agent.file,))
        assert "has no keys with this ID" in failure(
            InputError, workspace.set, "a.yaml", *PLACES["tag"], "v2"
        )
        assert workspace.changed() == {}


@pytest.mark.parametrize("is_commit", [False, True])
def test_only_the_repositorys_own_files_are_written(workspace_of, repo, is_commit):
    repo.write({"real/a.yaml": "a: 1\n"})
    (repo.path / "link.yaml").symlink_to("real/a.yaml")
    (repo.path / "folder").symlink_to("real")
    Repository(repo.path / "inner").write({"a.yaml": "a: 1\n"}).commit()
    repo.commit()
    snapshot = CommitSnapshot(GitUrl(repo.url), None, seconds=60, submodules=False) if is_commit else None
    workspace = workspace_of({}, snapshot=snapshot)
    for path, why in {
        "link.yaml": "symlink",
        "folder/new.yaml": "symlink",
        "inner/a.yaml": "submodule",
        "../a.yaml": "outside the repository",
        "/a.yaml": "outside the repository",
        ".git/a.yaml": "Git cannot store",
        "real/a.yaml/b.yaml": "not a folder",
        "real": "not a file",
    }.items():
        assert why in failure(KeyhaulError, workspace.set, path, 0, ("a",), 2)
    assert workspace.changed() == {}
