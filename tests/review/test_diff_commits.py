"""Two commits, compared in process with the real sops, kustomize and helm."""

import os
from contextlib import nullcontext

import pytest
import yaml

from keyhaul.build.context import RenderSettings
from keyhaul.build.kustomize import build
from keyhaul.errors import SourceError
from keyhaul.review.diff.commits.compare import against_commit
from keyhaul.review.diff.text import body, summary
from keyhaul.review.rendering import Review
from keyhaul.secrets import git_crypt
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.open import open_base, open_source
from tests.support.flux import kustomization
from tests.support.helm import chart_files, from_repository, package, release, source
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.manifests import config_map, secret, workload
from tests.support.pgp import gnupg_home
from tests.support.tools import call

FLUX = {"namespace": "flux-system"}
VARIABLES = {"substituteFrom": [{"kind": "Secret", "name": "variables"}]}


def kustomize(**fields):
    return yaml.dump(fields)


def patch(name, value):
    operation = [{"op": "add", "path": "/data/patched", "value": value}]
    return [{"target": {"kind": "ConfigMap", "name": name}, "patch": yaml.dump(operation)}]


@pytest.fixture
def sealed(age_key):
    return lambda text: age_key.encrypt(text, "file.yaml", *SECRET_DATA)


@pytest.fixture
def compare(repo, age_key):
    """Commits the first set of files, and writes the second over it."""

    def run(base, changes, *paths, keys=True, **settings):
        repo.write(base).commit()
        repo.remove(*(name for name, content in changes.items() if content is None))
        repo.write({name: content for name, content in changes.items() if content is not None})
        sides = open_base(str(repo.path), "HEAD"), open_source(str(repo.path))
        with Keyring([age_key.file], None) if keys else nullcontext() as keyring:
            return against_commit(*sides, Review(keyring, paths, RenderSettings(**settings)))

    return run


@pytest.fixture
def work(monkeypatch):
    """The folders given to kustomize, and the files decrypted."""
    done = {"built": [], "decrypted": []}
    real_job, real_open = build.Job, Opener._open

    def job(contents, top, *more):
        done["built"].append(top.removeprefix("/tree-0/"))
        return real_job(contents, top, *more)

    def opened(self, stored):
        done["decrypted"] += [stored.path] if stored.sops else []
        return real_open(self, stored)

    monkeypatch.setattr(build, "Job", job)
    monkeypatch.setattr(Opener, "_open", opened)
    return done


def told(difference):
    assert not difference.errors
    return [
        (
            each.action,
            f"{each.kind}/{each.name}",
            *(field.path for field in each.fields if each.action == "configured"),
        )
        for each in difference.objects
    ]


def test_objects_are_compared_wherever_they_lie(compare):
    base = {"a.yaml": config_map("moved") + config_map("changed", size="1"), "b.yaml": config_map("gone")}
    changes = {
        "a.yaml": config_map("changed", size="2") + config_map("new"),
        "b.yaml": None,
        "top.yaml": kustomization("unit", "./.unit"),
        ".unit/moved.yaml": config_map("moved"),
    }
    assert told(compare(base, changes)) == [
        ("configured", "ConfigMap/changed", "data.size"),
        ("pruned", "ConfigMap/gone"),
        ("created", "ConfigMap/new"),
        ("created", "Kustomization/unit"),
    ]


def test_a_path_that_the_base_lacks_is_all_creations(compare):
    difference = compare({"old/a.yaml": config_map("a")}, {"new/b.yaml": config_map("b")}, "new")
    assert (told(difference), difference.warnings) == ([("created", "ConfigMap/b")], [])


def test_a_unit_that_fails_deletes_nothing(compare):
    base = {
        "top/units.yaml": kustomization("parent", "./parent") + config_map("maybe-moved"),
        "parent/child.yaml": kustomization("child", "./child"),
        "child/a.yaml": config_map("a"),
    }
    changes = {"top/units.yaml": kustomization("parent", "./parent"), "parent/child.yaml": "a: ["}
    difference = compare(base, changes, "top")
    assert [each.file for each in difference.errors] == ["parent/child.yaml"]
    assert [(each.action, each.name) for each in difference.objects] == [("held", "maybe-moved")]


def test_a_unit_that_fails_only_in_the_base_is_a_warning(compare):
    difference = compare({"a.yaml": "a: ["}, {"a.yaml": config_map("a")})
    assert told(difference) == [("created", "ConfigMap/a")]
    assert difference.warnings[0].message.startswith("in the base: ")


def test_encrypting_again_for_more_recipients_is_no_change(compare, sealed, age_key, tmp_path):
    both = AgeKey(age_key.file, f"{age_key.recipient},{AgeKey.generate(tmp_path / 'key').recipient}")
    text = secret("db", password="one")
    difference = compare({"s.yaml": sealed(text)}, {"s.yaml": both.encrypt(text)})
    assert (told(difference), difference.ciphertexts) == ([], [])


@pytest.fixture(scope="module")
def tree(age_key):
    def sealed(text):
        return age_key.encrypt(text, "file.yaml", *SECRET_DATA)

    return {
        "top/parent.yaml": kustomization("parent", "./parent"),
        "top/variables.yaml": sealed(secret("variables", FLUX, DOMAIN="first.example")),
        "top/own.yaml": sealed(secret("own", password="own-password")),
        "top/clear.yaml": config_map("clear", size="1"),
        "parent/units.yaml": kustomization("one", "./one", postBuild=VARIABLES)
        + kustomization("two", "./two")
        + kustomization("three", "./three"),
        "base/kustomization.yaml": kustomize(resources=["shared.yaml"]),
        "base/shared.yaml": config_map("shared", size="1"),
        "part/kustomization.yaml": kustomize(kind="Component", resources=["part.yaml"]),
        "part/part.yaml": config_map("part", size="1"),
        "one/kustomization.yaml": kustomize(resources=["../base", "host.yaml"], namePrefix="one-"),
        "one/host.yaml": config_map("host", host="${DOMAIN}"),
        "two/kustomization.yaml": kustomize(resources=["../base"], components=["../part"], namePrefix="two-"),
        "three/kustomization.yaml": kustomize(
            resources=["s.yaml", "map.yaml"], secretGenerator=[{"name": "env", "envs": ["s.env"]}]
        ),
        "three/map.yaml": config_map("three", size="1"),
        "three/s.yaml": sealed(secret("three", password="three-password")),
        "three/s.env": age_key.encrypt("TOKEN=three-token\n", "s.env"),
    }


def changed(*names, path="data.size"):
    return [("configured", f"ConfigMap/{name}", path) for name in names]


@pytest.mark.parametrize(
    ("changes", "expected", "built", "decrypted"),
    [
        ({"README.md": "words"}, [], [], []),
        ({"top/clear.yaml": config_map("clear", size="2")}, changed("clear"), [], []),
        ({"part/part.yaml": config_map("part", size="2")}, changed("two-part"), ["two", "two"], []),
        (
            {"base/shared.yaml": config_map("shared", size="2")},
            changed("one-shared", "two-shared"),
            ["one", "one", "two", "two"],
            ["top/variables.yaml"],
        ),
        (
            {"three/map.yaml": config_map("three", size="2")},
            changed("three"),
            ["three", "three"],
            ["three/s.env", "three/s.yaml"],
        ),
    ],
    ids=["nothing", "plain file", "component", "shared base", "beside secrets"],
)
def test_only_what_a_change_reaches_is_built_or_decrypted(
    compare, tree, work, changes, expected, built, decrypted
):
    difference = compare(tree, changes, "top")
    assert (told(difference), difference.warnings) == (expected, [])
    assert (sorted(work["built"]), sorted(work["decrypted"])) == (built, decrypted)


def test_a_changed_variable_reaches_a_unit_whose_files_are_the_same(compare, tree, sealed, work):
    changes = {"top/variables.yaml": sealed(secret("variables", FLUX, DOMAIN="second.example"))}
    difference = compare(tree, changes, "top")
    assert told(difference) == [
        *changed("one-host", path="data.host"),
        ("configured", "Secret/variables", "data.DOMAIN"),
    ]
    assert ".example" not in repr(difference)
    assert work["built"] == ["one"]


def test_a_parents_patch_reaches_the_unit_below(compare, tree):
    operation = [{"op": "add", "path": "/spec/patches", "value": patch("three", "yes")}]
    patches = [{"target": {"name": "three"}, "patch": yaml.dump(operation)}]
    difference = compare(
        tree, {"top/parent.yaml": kustomization("parent", "./parent", patches=patches)}, "top"
    )
    assert changed("three", path="data.patched")[0] in told(difference)


def test_a_default_does_not_hide_an_optional_variable(compare, tree):
    optional = {"substituteFrom": [{"kind": "Secret", "name": "variables", "optional": True}]}
    base = tree | {
        "top/four.yaml": kustomization("four", "./four", postBuild=optional),
        "four/a.yaml": config_map("four", size="${DOMAIN:=plain}"),
    }
    assert told(compare(base, {"four/a.yaml": config_map("four", size="plain")}, "top")) == changed("four")


@pytest.mark.parametrize("twin", [config_map("two-part", size="9"), secret("own", password="other")])
def test_a_second_definition_of_an_unchanged_object_is_found(compare, tree, twin):
    difference = compare(tree, {"parent/twin.yaml": twin}, "top")
    assert {each.code for each in difference.errors} == {"duplicate"}


def test_a_changed_secret_reaches_a_release_in_an_unchanged_build(compare, sealed, web):
    package(web.files.path, "1.0.0")
    call("helm", "repo", "index", web.files.path)
    held = release(chart=from_repository(), valuesFrom=[{"kind": "Secret", "name": "values"}])
    base = {
        "app/kustomization.yaml": kustomize(resources=["release.yaml"]),
        "app/release.yaml": held,
        "source/kustomization.yaml": kustomize(resources=["source.yaml"]),
        "source/source.yaml": source("HelmRepository", web.url),
        "values.yaml": sealed(secret("values", **{"values.yaml": "colour: ultramarine"})),
    }
    difference = compare(
        base, {"values.yaml": sealed(secret("values", **{"values.yaml": "colour: vermilion"}))}
    )
    assert changed("app", path="data.colour")[0] in told(difference)
    assert [each.release for each in difference.objects] == [None, *["HelmRelease/default/app"] * 2]
    assert "vermilion" not in repr(difference)


CHART = {f"chart/{name}": content for name, content in chart_files().items()}


def test_a_changed_chart_shows_in_its_release(compare):
    difference = compare(
        CHART | {"r.yaml": release()}, {"chart/Chart.yaml": chart_files("2.0.0")["Chart.yaml"]}
    )
    assert changed("app", path="data.version")[0] in told(difference)


def test_random_values_are_no_change_while_the_inputs_are_the_same(compare):
    difference = compare(CHART | {"r.yaml": release()}, {"r.yaml": release(timeout="9m")})
    assert told(difference) == [("configured", "HelmRelease/app", "spec.timeout")]


def test_a_chart_out_of_reach_leaves_the_release_and_a_warning(compare, web):
    base = {"s.yaml": source("HelmRepository", web.url), "r.yaml": release(chart=from_repository("1.0.0"))}
    difference = compare(base, {"r.yaml": release(chart=from_repository("2.0.0"))}, offline=True)
    assert told(difference) == [("configured", "HelmRelease/app", "spec.chart.spec.version")]
    assert "--offline" in difference.warnings[0].message


@pytest.mark.parametrize("password", ["one", "two"])
def test_a_units_own_key_opens_its_files(compare, sealed, tmp_path, password):
    own = AgeKey.generate(tmp_path / "key")
    base = {
        "top/key.yaml": sealed(secret("key", FLUX, **{"own.agekey": own.file.read_text()})),
        "top/unit.yaml": kustomization(
            "unit", "./unit", decryption={"provider": "sops", "secretRef": {"name": "key"}}
        ),
        "unit/s.yaml": own.encrypt(secret("db", password="one"), "s.yaml", *SECRET_DATA),
    }
    base["unit/shut.yaml"] = AgeKey.generate(tmp_path / "other").encrypt(secret("shut", password="one"))
    again = own.encrypt(secret("db", password=password), "s.yaml", *SECRET_DATA)
    difference = compare(base, {"unit/s.yaml": again}, "top")
    assert told(difference) == [("configured", "Secret/db", "data.password")] * (password != "one")
    assert difference.ciphertexts == []


def ciphertexts(difference):
    return [(each.file, each.change, each.added_keys, each.removed_keys) for each in difference.ciphertexts]


def test_with_no_key_the_clear_changes_and_the_keys_are_told(compare, sealed):
    base = {"s.yaml": sealed(secret("db", kept="one", old="two"))}
    changes = {"s.yaml": sealed(secret("db", {"labels": {"a": "b"}}, kept="longer", new="three"))}
    difference = compare(base, changes, keys=False)
    assert ciphertexts(difference) == [("s.yaml", "changed", ("stringData.new",), ("stringData.old",))]
    assert {each.path for each in difference.objects[0].fields} == {
        "metadata.labels.a",
        "data.new",
        "data.old",
    }


def test_stand_ins_make_no_noise(compare, age_key):
    user = workload("web").replace("env: []", "envFrom: [{secretRef: {name: env}}]")
    base = {
        "app/kustomization.yaml": kustomize(
            resources=["web.yaml"], secretGenerator=[{"name": "env", "envs": ["s.env"]}]
        ),
        "app/web.yaml": user,
        "app/s.env": age_key.encrypt("A=one\n", "s.env"),
        "whole.yaml": age_key.encrypt(secret("whole", password="one")),
    }
    changes = {
        "app/s.env": age_key.encrypt("A=two\nB=three\n", "s.env"),
        "whole.yaml": age_key.encrypt(secret("whole", password="another")),
    }
    difference = compare(base, changes, keys=False)
    assert told(difference) == [("configured", "Secret/env-<hash>", "data.B")]
    assert ciphertexts(difference) == [
        ("app/s.env", "changed", ("B",), ()),
        ("whole.yaml", "changed", (), ()),
    ]


def test_with_no_key_a_move_or_a_new_recipient_is_no_change(compare, repo, sealed, age_key, tmp_path):
    base = {"a.yaml": sealed(secret("a", password="one")), "b.yaml": sealed(secret("b", password="two"))}
    rules = {
        "creation_rules": [{"age": f"{age_key.recipient},{AgeKey.generate(tmp_path / 'key').recipient}"}]
    }
    (tmp_path / ".sops.yaml").write_text(yaml.dump(rules))
    (tmp_path / "a.yaml").write_bytes(base["a.yaml"])
    with pytest.MonkeyPatch.context() as patched:
        patched.setitem(os.environ, "SOPS_AGE_KEY_FILE", str(age_key.file))
        call("sops", "updatekeys", "--yes", "a.yaml", cwd=tmp_path)
    changes = {"a.yaml": (tmp_path / "a.yaml").read_bytes(), "b.yaml": None, "c.yaml": base["b.yaml"]}
    assert changes["a.yaml"] != base["a.yaml"]
    difference = compare(base, changes, keys=False)
    assert (told(difference), difference.ciphertexts) == ([], [])


def test_a_file_that_opens_in_one_commit_only_is_compared_as_ciphertext(compare, sealed, tmp_path):
    text, other = secret("db", password="one"), AgeKey.generate(tmp_path / "key")
    difference = compare({"s.yaml": sealed(text)}, {"s.yaml": other.encrypt(text, "s.yaml", *SECRET_DATA)})
    assert (told(difference), ciphertexts(difference)) == ([], [("s.yaml", "changed", (), ())])


@pytest.mark.parametrize("keys", [False, True])
def test_a_file_that_is_no_longer_encrypted_is_named_and_not_shown(compare, sealed, age_key, keys):
    clear = {"s.yaml": secret("db", password="canary-1"), "app/s.env": "TOKEN=canary-2\n"}
    base = {
        "s.yaml": sealed(clear["s.yaml"]),
        "app/s.env": age_key.encrypt(clear["app/s.env"], "s.env"),
        "app/kustomization.yaml": kustomize(configMapGenerator=[{"name": "env", "envs": ["s.env"]}]),
        "crypt.yaml": git_crypt.MAGIC + b"1" * 40,
    }
    difference = compare(base, clear | {"crypt.yaml": config_map("c", key="canary-3")}, keys=keys)
    assert ciphertexts(difference) == [
        (file, "unencrypted", (), ()) for file in ("app/s.env", "crypt.yaml", "s.yaml")
    ]
    assert "canary" not in repr(difference)
    assert "3 files no longer encrypted" in summary(difference)
    assert str(next(body(difference))).startswith("- app/s.env: no longer encrypted")


@pytest.mark.parametrize("keys", [False, True])
def test_a_file_that_is_renamed_and_decrypted_at_once_is_named_and_not_shown(compare, sealed, age_key, keys):
    settings, variables = config_map("settings", token="canary-1"), "TOKEN=canary-2\n"
    base = {
        "c.sops.yaml": sealed(settings),
        "gone.sops.yaml": sealed(config_map("gone", colour="red")),
        "moved.sops.yaml": (moved := sealed(config_map("unrelated", {"namespace": "a"}, colour="red"))),
        "app/s.sops.env": age_key.encrypt(variables, "s.env"),
        "app/kustomization.yaml": kustomize(configMapGenerator=[{"name": "env", "envs": ["s.sops.env"]}]),
    }
    changes = dict.fromkeys(base) | {
        "c.yaml": settings,
        "here.sops.yaml": moved,
        "unrelated.yaml": config_map("unrelated", colour="visible"),
        "app/s.env": variables,
        "app/kustomization.yaml": kustomize(configMapGenerator=[{"name": "env", "envs": ["s.env"]}]),
    }
    difference = compare(base, changes, keys=keys)
    assert "canary" not in repr(difference)
    assert "visible" in repr(difference)
    bare = [each.file for each in difference.ciphertexts if each.change == "unencrypted"]
    assert bare == ["app/s.env", "c.yaml"]


def test_an_unlocked_git_crypt_file_is_still_encrypted(compare, repo):
    base = {".gitattributes": "c.yaml filter=git-crypt\n", "c.yaml": git_crypt.MAGIC + b"1" * 40}
    changes = {"c.yaml": config_map("c", key="canary"), ".git/git-crypt/keys/default": ""}
    difference = compare(base, changes, keys=False)
    assert ciphertexts(difference) == [("c.yaml", "changed", (), ())]
    assert "canary" not in repr(difference)


def test_files_encrypted_as_one_piece_are_told_by_name(compare):
    with gnupg_home() as home:
        key = home.generate("someone")
        one, two, same = (home.encrypt(secret(name).encode(), key) for name in ("one", "two", "same"))
    base = {
        ".gitsecret/paths/mapping.cfg": "hidden.yaml\nsame.yaml\n",
        "hidden.yaml.secret": one,
        "same.yaml.secret": same,
        "crypt.yaml": git_crypt.MAGIC + b"1" * 40,
        "was-clear.yaml": config_map("kept"),
    }
    changes = {
        "hidden.yaml.secret": two,
        "crypt.yaml": git_crypt.MAGIC + b"2" * 40,
        "was-clear.yaml": git_crypt.MAGIC + b"3" * 40,
    }
    difference = compare(base, changes, keys=False)
    assert told(difference) == []
    assert [each.file for each in difference.ciphertexts] == ["crypt.yaml", "hidden.yaml", "was-clear.yaml"]


def test_a_base_is_named_as_git_names_it(repo, tmp_path):
    first = repo.write({"sub/a": "1"}).commit()
    repo.write({"sub/a": "2", "later/b": "1"}).commit()
    repo.git("update-ref", "refs/remotes/origin/main", first)
    repo.git("worktree", "add", "--detach", tmp_path / "linked")
    for where, ref in (
        *((repo.path, each) for each in ("HEAD~1", "origin/main", first[:7])),
        *((tmp_path / "linked", "HEAD^"), (repo.url, "main~1"), (repo.url, first)),
    ):
        assert open_base(str(where), ref).content("sub/a") == b"1"
    inside = open_base(str(repo.path / "sub"), "HEAD~1")
    assert (inside.content("a"), inside.origin.prefix, inside.origin.revision) == (b"1", "sub", first)
    assert open_base(str(repo.path / "later"), "HEAD~1").listing("") == {}
    for where, ref in (
        (repo.path, "HEAD~9"),
        (repo.path, "--all"),
        (repo.path, "^HEAD"),
        (repo.url, "main~9"),
    ):
        with pytest.raises(SourceError, match="names no commit"):
            open_base(str(where), ref)
    with pytest.raises(SourceError, match="not in a Git repository"):
        open_base(str(tmp_path), "HEAD")
