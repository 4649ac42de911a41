import pytest

from keyhaul.review.explain.explain import explain
from keyhaul.review.layout import Layout
from keyhaul.review.rendering import Review
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.source.folder import FolderSnapshot
from tests.support import flux
from tests.support.check import findings, places
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.kustomize import kustomization
from tests.support.manifests import config_map, manifest, secret, workload

CANARY = "canary-8f3a61"
FROM_SECRET = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
GIT_CRYPT = b"\0GITCRYPT\0" + bytes(40)


def release(**spec):
    chart = {"spec": {"chart": "web", "sourceRef": {"kind": "HelmRepository", "name": "charts"}}}
    return manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "web", spec={"chart": chart, **spec})


def ksops(*files):
    return manifest("viaduct.ai/v1", "ksops", "secrets", files=list(files))


def unit(app, **spec):
    return {"root/ks.yaml": flux.kustomization("app", "./app", **spec), "app/a.yaml": app}


def two_units(one, other, **spec):
    second = flux.kustomization("other", "./other", **spec)
    return unit(one, dependsOn=[{"name": "other"}]) | {"root/other.yaml": second, "other/a.yaml": other}


def built(files=None, **fields):
    return {
        "root/kustomization.yaml": kustomization(**fields),
        "root/a.yaml": config_map("a"),
        **(files or {}),
    }


def plain(text):
    return {"root/a.yaml": text}


def with_env(text):
    generator = [{"name": "env", "envs": ["a.env"]}]
    return built({"root/a.env": text}, resources=["a.yaml"], configMapGenerator=generator)


A, B = config_map("a"), config_map("b")
CASES = {
    "bad yaml": (("render-failed", "root/a.yaml", 2), plain("a: b\nc: d: e\n"), plain(A)),
    "missing resource": (
        ("render-failed", "root/kustomization.yaml", 1),
        built(resources=["a.yaml", "b.yaml"]),
        built(resources=["a.yaml"]),
    ),
    "release": (("render-failed", "root/a.yaml", 13), plain(release(suspend="x")), plain(release())),
    "variable": (
        ("undefined-variable", "app/a.yaml", 7),
        unit(config_map("a", key="${B}"), postBuild={"substitute": {"A": "a"}}),
        unit(config_map("a", key="${A}"), postBuild={"substitute": {"A": "a"}}),
    ),
    "variables of the cluster": (
        ("not-checked", "root/ks.yaml", 2),
        unit(config_map("a", key="${B}"), postBuild=FROM_SECRET),
        unit(A, postBuild=FROM_SECRET),
    ),
    "duplicate": (
        ("duplicate-object", "app/a.yaml", 2),
        two_units(A, config_map("a", k="v")),
        two_units(A, B),
    ),
    "repeated": (("repeated-object", "other/a.yaml", 2), two_units(A, A), two_units(A, B)),
    "cycle": (
        ("bad-dependency", "root/ks.yaml", 2),
        two_units(A, B, dependsOn=[{"name": "app"}]),
        two_units(A, B),
    ),
    "missing unit": (("bad-dependency", "root/ks.yaml", 2), unit(A, dependsOn=[{"name": "x"}]), unit(A)),
    "field": (("not-honoured", "root/ks.yaml", 14), unit(A, novelty=False), unit(A, retryInterval="1m")),
    "release's field": (
        ("not-honoured", "root/a.yaml", 13),
        plain(release(novelty={"enable": True})),
        plain(release(maxHistory=3)),
    ),
    "object": (
        ("not-honoured", "root/a.yaml", 2),
        plain(manifest("image.toolkit.fluxcd.io/v1", "ImagePolicy", "a")),
        plain(manifest("example.com/v1", "ImagePolicy", "a")),
    ),
    "left out": (
        ("not-included", "root/b.yaml", 2),
        built({"root/b.yaml": B}, resources=["a.yaml"]),
        built(
            {"root/b.yaml": A, "root/values.yaml": "a: b"}, resources=["a.yaml"], patches=[{"path": "b.yaml"}]
        ),
    ),
    "left-out folder": (
        ("not-included", "root/b/kustomization.yaml", 1),
        built({"root/b/kustomization.yaml": "resources: [b.yaml]", "root/b/b.yaml": B}, resources=["a.yaml"]),
        built({"root/b/kustomization.yaml": "kind: Component", "root/b/b.yaml": B}, resources=["a.yaml"]),
    ),
    "ignored": (
        ("not-included", "root/b.yaml", 2),
        built({"root/b.yaml": B, ".sourceignore": "c.yaml"}, resources=["a.yaml"]),
        built({"root/b.yaml": B, ".sourceignore": "b.yaml"}, resources=["a.yaml"]),
    ),
    "base64": (
        ("not-base64", "root/a.yaml", 7),
        plain(manifest("v1", "ConfigMap", "a", binaryData={"key": "not base64"})),
        plain(manifest("v1", "ConfigMap", "a", binaryData={"key": "YQ=="}, data={"b": "not base64"})),
    ),
    "data": (("not-a-string", "root/a.yaml", 7), plain(config_map("a", k=1)), plain(config_map("a", k="1"))),
    "label": (
        ("not-a-string", "root/a.yaml", 7),
        plain(manifest("example.com/v1", "Widget", "a", {"labels": {"on-call": True}})),
        plain(manifest("example.com/v1", "Widget", "a", spec={"name": 1})),
    ),
    "env": (
        ("not-a-string", "root/a.yaml", 20),
        plain(workload("a", env={"PORT": 80})),
        plain(workload("a", env={"PORT": "80"}, replicas=1)),
    ),
    "quotes": (("quoted-env-value", "root/a.env", 2), with_env('A=a\r\nB="b"\r\n'), with_env('B=say "b"\n')),
    "offline": (
        ("not-checked", "root/kustomization.yaml", 1),
        built(resources=["https://git.invalid/a/b.git//c", "a.yaml"]),
        built(resources=["a.yaml"]),
    ),
    "commands": (
        ("not-checked", ".flux.yaml", 1),
        plain(A) | {".flux.yaml": "version: 1\ncommandUpdated: {generators: [{command: 'true'}]}"},
        plain(A) | {".flux.yaml": "version: 1\nscanForFiles: {}"},
    ),
    "opaque": (("not-checked", "root/a.yaml", 1), plain(GIT_CRYPT), plain(A) | {"root/a.bin": GIT_CRYPT}),
}


@pytest.mark.parametrize("case", CASES)
def test_it_is_found_once(repo, case):
    found = findings(repo.write(CASES[case][1]), "root")
    assert places(found) == [CASES[case][0]]
    assert found[0].fix


@pytest.mark.parametrize("case", CASES)
def test_a_near_miss_is_not(repo, case):
    assert findings(repo.write(CASES[case][2]), "root") == []


@pytest.fixture(params=["no key", "key"])
def keys(request, age_key):
    return [age_key.file] if request.param == "key" else []


@pytest.fixture
def seal(age_key):
    return lambda text, *options: age_key.encrypt(text, "a.yaml", *(options or SECRET_DATA))


def test_the_fix_is_the_line_to_add(repo, seal):
    files = {"root/g.yaml": ksops("s.yaml"), "root/sub/b.yaml": B}
    files |= {f"root/{name}.yaml": seal(secret(name, key=CANARY)) for name in "st"}
    found = findings(repo.write(built(files, resources=["a.yaml"], generators=["g.yaml"])), "root")
    assert [each.fix.partition(";")[0] for each in found] == [
        "add `- sub/b.yaml` under `resources:` in root/kustomization.yaml",
        "add `- t.yaml` under `files:` in root/g.yaml",
    ]


def test_many_left_out_of_one_folder_are_one_finding(repo):
    repo.write(built({f"root/vendor/{name}.yaml": config_map(name) for name in "bcde"}, resources=["a.yaml"]))
    (found,) = findings(repo, "root")
    assert (found.file, len(found.details)) == ("root/vendor/b.yaml", 3)


@pytest.mark.parametrize("paths", [(), ("clusters/one",)])
def test_clusters_are_checked_apart(repo, paths):
    repo.write(
        {"apps/base/kustomization.yaml": "resources: [a.yaml]", "apps/base/a.yaml": config_map("a", k=1)}
    )
    for name in ("one", "two"):
        overlay = kustomization(resources=["../base"], commonAnnotations={"cluster": name})
        repo.write({f"clusters/{name}/apps.yaml": flux.kustomization("apps", f"./apps/{name}")})
        repo.write({f"apps/{name}/kustomization.yaml": overlay})
    found = findings(repo.write({"apps/new/b.yaml": B}), *paths)
    assert places(found) == [("not-a-string", "apps/base/a.yaml", 7), ("not-included", "apps/new/b.yaml", 2)]
    assert "path: ./apps/new" in found[1].fix


def test_overlays_are_checked_apart_but_a_plain_repository_as_one(repo):
    assert places(findings(repo.write({"a/a.yaml": A, "b/a.yaml": A}))) == [
        ("duplicate-object", "b/a.yaml", 2)
    ]
    repo.remove("b/a.yaml")
    repo.write({"a/kustomization.yaml": "resources: [a.yaml]", "b/kustomization.yaml": "resources: [../a]"})
    repo.write({"c/kustomization.yaml": "resources: [../a, gone.yaml]"})
    assert places(findings(repo)) == [("render-failed", "c/kustomization.yaml", 1)]


def test_an_encrypted_value_outside_a_secret(repo, seal, keys):
    only_values = ("--encrypted-regex", "^values$")
    repo.write(
        {
            "map.yaml": seal(config_map("a", one=CANARY, two=CANARY)),
            "release.yaml": seal(release(values={"password": CANARY}), *only_values),
            "secret.yaml": seal(secret("a", key=CANARY)),
            "swept.yaml": seal(
                manifest("v1", "Service", "a", {"labels": {"a": "b"}}), "--unencrypted-suffix=_x"
            ),
        }
    )
    (found,) = findings(repo, keys=keys)
    assert (found.code, found.file, found.line, found.key_path) == (
        "secret-outside-secret",
        "map.yaml",
        6,
        "data.one",
    )
    delegated = findings(repo, keys=keys, delegates_releases=True)
    assert [each.file for each in delegated] == ["map.yaml", "release.yaml"]
    assert CANARY not in repr(delegated)


def test_a_secret_variable_outside_a_secret(repo, seal, keys):
    repo.write(unit(config_map("a", url="https://${HOST}/"), postBuild=FROM_SECRET))
    repo.write({"root/vars.yaml": seal(secret("vars", flux.FLUX_SYSTEM, HOST=CANARY))})
    assert places(findings(repo, "root", keys=keys)) == [("secret-outside-secret", "app/a.yaml", 7)]


def test_a_value_that_only_equals_a_secret(repo, seal, keys):
    files = {
        "root/s.yaml": seal(secret("s", user="postgres")),
        "root/a.yaml": config_map("a", engine="postgres"),
    }
    assert findings(repo.write(built(files, resources=["a.yaml", "s.yaml"])), "root", keys=keys) == []


@pytest.mark.parametrize(("field", "level"), [("data", "warning"), ("stringData", "error")])
def test_the_envelope_tells_the_type(repo, seal, keys, field, level):
    repo.write({"a.yaml": seal(manifest("v1", "Secret", "a", **{field: {"pin": 1234}}))})
    assert [(each.code, each.level, each.line) for each in findings(repo, keys=keys)] == [
        ("not-a-string", level, 6)
    ]


def test_encrypted_data_is_judged_only_with_a_key(repo, seal, keys):
    repo.write({"a.yaml": seal(manifest("v1", "Secret", "a", data={"key": CANARY}))})
    assert places(findings(repo, keys=keys)) == [("not-base64", "a.yaml", 6)] * len(keys)


def test_a_path_from_a_secret_needs_the_key(repo, seal, keys):
    repo.write(unit(flux.kustomization("inner", "./${FOLDER}"), postBuild=FROM_SECRET))
    repo.write({"root/vars.yaml": seal(secret("vars", flux.FLUX_SYSTEM, FOLDER="inner")), "inner/a.yaml": A})
    assert places(findings(repo, "root", keys=keys)) == ([] if keys else [("not-checked", "app/a.yaml", 9)])


def test_an_encrypted_kustomization_needs_the_key(repo, seal, keys):
    repo.write(plain(A) | {"root/kustomization.yaml": seal("resources: [a.yaml]", "--unencrypted-suffix=_x")})
    expected = [] if keys else [("not-checked", "root/kustomization.yaml", 1)]
    assert places(findings(repo, "root", keys=keys)) == expected


def test_a_wholly_encrypted_patch_needs_the_key(repo, seal, keys):
    files = {
        "root/a.yaml": seal(secret("a", key="x")),
        "root/p.yaml": seal(secret("a", key=CANARY), "--unencrypted-suffix=_x"),
    }
    repo.write(built(files, resources=["a.yaml"], patches=[{"path": "p.yaml"}]))
    assert [each.code for each in findings(repo, "root", keys=keys)] == ([] if keys else ["not-checked"])


def test_a_real_failure_beside_a_stand_in_stays_an_error(repo, seal):
    files = {"root/s.yaml": seal(secret("s", key=CANARY)), "root/p.yaml": B}
    repo.write(built(files, resources=["a.yaml", "s.yaml"], patches=[{"path": "p.yaml"}]))
    assert places(findings(repo, "root")) == [("render-failed", "root/kustomization.yaml", 1)]


def test_variables_from_an_opaque_file(repo):
    generator = [
        {"name": "vars", "envs": ["v.env"], "options": {"disableNameSuffixHash": True}, "literals": ["A="]}
    ]
    root = kustomization(resources=["ks.yaml"], namespace="flux-system", secretGenerator=generator)
    repo.write(unit(config_map("a", key="${B}"), postBuild=FROM_SECRET))
    repo.write({"root/kustomization.yaml": root, "root/v.env": GIT_CRYPT})
    assert places(findings(repo, "root")) == [("not-checked", "app/a.yaml", 7)]


def test_a_value_added_by_hand_is_one_finding(repo, seal, keys):
    repo.write(
        {"a.yaml": seal(secret("a", key=CANARY)).replace(b"stringData:\n", b"stringData:\n    more: x\n")}
    )
    assert places(findings(repo, keys=keys)) == [("value-added-by-hand", "a.yaml", 6)]


@pytest.mark.parametrize("field", ["stringData", "data"])
def test_a_merge_drops_no_keys(repo, seal, keys, field):
    merge = {"annotations": {"kustomize.config.k8s.io/behavior": "merge"}}
    repo.write(
        {
            "base/kustomization.yaml": kustomization(generators=["g.yaml"]),
            "base/s.yaml": seal(manifest("v1", "Secret", "a", **{field: {"user": "YQ=="}})),
            "root/kustomization.yaml": kustomization(resources=["../base"], generators=["g.yaml"]),
            "root/s.yaml": seal(secret("a", merge, password=CANARY)),
            **dict.fromkeys(("base/g.yaml", "root/g.yaml"), ksops("s.yaml")),
        }
    )
    assert findings(repo, "root", keys=keys) == []


@pytest.mark.parametrize(("count", "codes"), [(2, ["render-failed"] * 2), (3, ["not-checked"])])
def test_an_archive_of_retired_units_is_one_finding(repo, count, codes):
    retired = {f"old/{n}/ks.yaml": flux.kustomization(f"u{n}", f"./app/gone-{n}") for n in range(count)}
    assert [each.code for each in findings(repo.write(unit(A) | retired))] == codes


@pytest.mark.parametrize(("content", "code"), [("a: [", "render-failed"), (GIT_CRYPT, "not-checked")])
def test_an_unreadable_kustomization_is_one_finding(repo, content, code):
    found = findings(repo.write(plain(A) | {"root/kustomization.yaml": content}), "root")
    assert [(each.code, each.file) for each in found] == [(code, "root/kustomization.yaml")]


def test_argo_clusters_are_checked_apart(repo):
    repo.write({"apps/web/a.yaml": A, "apps/web/more/b.yaml": B}).commit()
    repo.git("remote", "add", "origin", "https://git.invalid/a/b.git")
    source = {"repoURL": "https://git.invalid/a/b.git", "path": "apps/web"}
    for name in ("one", "two"):
        spec = {
            "source": source,
            "destination": {"name": "in-cluster", "namespace": name},
            "project": "default",
        }
        repo.write({f"{name}/web.yaml": manifest("argoproj.io/v1alpha1", "Application", "web", spec=spec)})
    (found,) = findings(repo)
    assert (found.code, found.file) == ("not-included", "apps/web/more/b.yaml")
    assert "recurse: true" in found.fix


def test_a_units_own_key_opens_its_files(repo, age_key, tmp_path):
    own = AgeKey.generate(tmp_path / "own.key")
    key = secret("key", flux.FLUX_SYSTEM, **{"own.agekey": own.file.read_text()})
    inner = flux.kustomization("inner", "./${FOLDER}")
    decryption = {"provider": "sops", "secretRef": {"name": "key"}}
    files = {
        "root/key.yaml": age_key.encrypt(key, "a.yaml", *SECRET_DATA),
        "root/ks.yaml": flux.kustomization("keyed", "./keyed", decryption=decryption),
        "root/app.yaml": flux.kustomization("app", "./app", postBuild=FROM_SECRET),
        "keyed/kustomization.yaml": kustomization(resources=["vars.yaml", "z.yaml"]),
        "keyed/vars.yaml": own.encrypt(
            secret("vars", flux.FLUX_SYSTEM, FOLDER="inner"), "a.yaml", *SECRET_DATA
        ),
        "keyed/z.yaml": B,
        "app/a.yaml": inner,
        "inner/a.yaml": A,
    }
    assert findings(repo.write(files), "root", keys=[age_key.file]) == []
    with Keyring([age_key.file]) as keyring:
        told = explain(FolderSnapshot(repo.path), Review(keyring, ["root"]), "keyed/vars.yaml", None)
    assert "Secret/flux-system/key" in told.encryption.recipients[0].opened_with

    repo.write({"keyed/vars.yaml": files["keyed/vars.yaml"].replace(b"name: vars", b"name: other")})
    (found,) = [each for each in findings(repo, "root", keys=[age_key.file]) if each.level == "error"]
    assert (found.file, "MAC" in found.message) == ("keyed/vars.yaml", True)


def test_a_path_full_of_braces_is_read_at_once(repo):
    repo.write({"ks.yaml": flux.kustomization("app", "{{${" * 200_000)})
    assert Layout(Files(FolderSnapshot(repo.path), Review(None).opener())).targets == []
