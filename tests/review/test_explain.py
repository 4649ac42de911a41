import json
import socket

import pytest
from click.testing import CliRunner

from keyhaul.cli.root import root
from keyhaul.review.explain import cluster as explain_cluster
from tests.support import argo, flux
from tests.support.cluster import write_kubeconfig
from tests.support.helm import chart_files, release
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.kustomize import kustomization, under
from tests.support.manifests import config_map, manifest, secret
from tests.support.pgp import gnupg_home


def run(*arguments, status=0):
    result = CliRunner().invoke(root, ["explain", *map(str, arguments)])
    assert result.exit_code == status, result.output
    return result


def explain(repo, file, *options, cluster=("--no-cluster",)):
    return json.loads(run(file, "--in", repo.path, "-o", "json", *cluster, *options).stdout)


def chains(found):
    return [[step["name"] for step in chain] for chain in found["chains"]]


def names(found):
    return [each["name"] for each in found["objects"]]


def codes(found):
    assert not found["included"]
    return [each["code"] for each in found["reasons"]]


def follow_advice(repo, reason):
    lines = (repo.path / reason["file"]).read_text().splitlines()
    lines.insert(reason["line"], reason["add"])
    repo.write({reason["file"]: "\n".join(lines) + "\n"})


def test_every_chain_and_final_name(repo):
    repo.write(under("base", {"kustomization.yaml": kustomization(resources=["map.yaml"])}))
    repo.write({"base/map.yaml": config_map("map")})
    for name in ("blue", "green"):
        repo.write({f"{name}/kustomization.yaml": kustomization(resources=["../base"], namePrefix=name)})
        repo.write({f"cluster/{name}.yaml": flux.kustomization(name, name, targetNamespace=name)})
    found = explain(repo, "base/map.yaml", "--path=cluster")
    base = ["base/kustomization.yaml", "base/map.yaml"]
    assert chains(found) == [
        ["cluster", f"Kustomization/flux-system/{name}", f"{name}/kustomization.yaml", *base]
        for name in ("blue", "green")
    ]
    assert found["chains"][0][1]["declaredIn"] == "cluster/blue.yaml:2"
    assert [(each["namespace"], each["name"]) for each in found["objects"]] == [
        ("blue", "bluemap"),
        ("green", "greenmap"),
    ]
    assert (found["included"], found["reasons"], found["encryption"]) == (True, [], None)


def test_roles_in_a_kustomization_need_no_key(repo, age_key):
    generators = [{"name": "db", "envs": ["db.env"]}, {"name": "db-admin", "literals": ["a=b"]}]
    repo.write(
        {
            "kustomization.yaml": kustomization(
                namePrefix="x-",
                resources=["map.yaml"],
                patches=[{"path": "patch.yaml"}],
                secretGenerator=generators,
                generatorOptions={"disableNameSuffixHash": True},
                generators=["ksops.yaml"],
            ),
            "map.yaml": config_map("map"),
            "patch.yaml": config_map("map", a="b"),
            "db.env": age_key.encrypt("password=something\n", "db.env"),
            "ksops.yaml": manifest("viaduct.ai/v1", "ksops", "secrets", files=["token.yaml"]),
            "token.yaml": age_key.encrypt(secret("token", a="something"), "file.yaml", *SECRET_DATA),
        }
    )
    expected = {
        "patch.yaml": ("patch", []),
        "db.env": ("generator input", ["x-db"]),
        "token.yaml": ("KSOPS file", ["x-token"]),
        "ksops.yaml": ("configuration", []),
    }
    for file, outcome in expected.items():
        found = explain(repo, file)
        assert (found["chains"][0][-1]["role"], names(found)) == outcome
        assert found["included"]


def test_charts_and_values(repo):
    repo.write(under("chart", chart_files() | {".helmignore": "notes.txt\n", "notes.txt": ""}))
    source = {"path": "chart", "helm": {"valueFiles": ["../values/*.yaml"]}}
    repo.write({"values/prod.yaml": "colour: blue\n", "cluster/release.yaml": release()})
    repo.write({"cluster/app.yaml": argo.application("shop", source)})
    options = ("--path=cluster", f"--source={argo.URL}={repo.path}")
    found = explain(repo, "chart/templates/all.yaml", *options)
    assert [chain[1] for chain in chains(found)] == ["Application/argocd/shop", "HelmRelease/default/app"]
    assert {chain[-1]["role"] for chain in found["chains"]} == {"chart file"}
    found = explain(repo, "values/prod.yaml", *options)
    assert (found["chains"][0][-1]["role"], names(found)) == ("values file", ["shop", "shop"])
    assert codes(explain(repo, "chart/notes.txt", *options)) == ["chart"]


LISTS_ONE = {"app/kustomization.yaml": "resources:\n    - one.yaml\n", "app/one.yaml": config_map("one")}
INNER = {"app/inner/kustomization.yaml": kustomization(resources=["x.yaml"])}


@pytest.mark.parametrize(
    ("files", "file", "expected"),
    [
        (LISTS_ONE, "app/x.yaml", ["not-listed"]),
        (LISTS_ONE, "app/a: #b.yaml", ["not-listed"]),
        ({"app/kustomization.yaml": "configMapGenerator: [{name: a}]"}, "app/deep/x.yaml", ["not-listed"]),
        (LISTS_ONE | INNER, "app/inner/x.yaml", ["unlisted-kustomization"]),
        (
            LISTS_ONE | INNER | {"app/inner/x.yaml": config_map("y")},
            "app/inner/z.yaml",
            ["not-listed", "unlisted-kustomization"],
        ),
        ({".sourceignore": "# old\n\n*.txt\nx*.yaml\n"}, "app/x[1].yaml", ["ignored"]),
        (INNER | {"app/.sourceignore": "inner/\n"}, "app/inner/x.yaml", ["ignored"]),
    ],
)
def test_adding_the_line_includes_the_file(repo, files, file, expected):
    repo.write(files | {file: config_map("x")})
    found = explain(repo, file, "--path=app")
    assert codes(found) == expected
    for reason in found["reasons"]:
        follow_advice(repo, reason)
    found = explain(repo, file, "--path=app")
    assert (found["included"], names(found)) == (True, ["x"])


def declared(**spec):
    return {"cluster/app.yaml": flux.kustomization("app", "app", **spec), "app/x.yaml": config_map("x")}


@pytest.mark.parametrize(
    ("files", "file", "code", "words"),
    [
        ({"app/x.yaml": config_map("x")}, "app/x.yaml", "outside-paths", "--path app"),
        (
            INNER | {"app/inner/x.yaml": config_map("x")},
            "app/inner/x.yaml",
            "outside-paths",
            "--path app/inner",
        ),
        ({"cluster/x.yaml.enc": config_map("x")}, "cluster/x.yaml.enc", "wrong-suffix", "rename"),
        ({"cluster/x.yaml": "a: b\n"}, "cluster/x.yaml", "not-a-manifest", "apiVersion"),
        ({"cluster/.old/x.yaml": config_map("x")}, "cluster/.old/x.yaml", "passed-over", "hidden folder"),
        (under("cluster/c", chart_files()), "cluster/c/values.yaml", "chart", "HelmRelease"),
        (declared(suspend=True), "app/x.yaml", "suspended", "suspend"),
        (declared() | {"app/y.yaml": "kind: ["}, "app/x.yaml", "unit-failed", "app/y.yaml"),
    ],
)
def test_reasons(repo, files, file, code, words):
    repo.write(files | {"cluster/map.yaml": config_map("map")})
    assert codes(explain(repo, file, "--path=cluster")) == [code]
    assert words in run(file, "--in", repo.path, "--path=cluster", "--no-cluster").stdout


def test_a_bootstrap_is_one_chain(repo):
    repo.write(
        {"cluster/sync.yaml": flux.kustomization("root", "cluster"), "cluster/x.yaml": config_map("x")}
    )
    found = explain(repo, "cluster/x.yaml", "--path=cluster")
    assert chains(found) == [["cluster", "Kustomization/flux-system/root", "cluster/x.yaml"]]


def test_which_key_opens_it(repo, age_key, tmp_path):
    other = AgeKey.generate(tmp_path / "other.agekey")
    both = AgeKey(age_key.file, f"{other.recipient},{age_key.recipient}")
    repo.write({"x.yaml": both.encrypt(secret("x", a="something"), "x.yaml", *SECRET_DATA)})
    opened, shut = (explain(repo, "x.yaml", *keys)["encryption"] for keys in (["--keys", age_key.file], []))
    assert (opened["schemes"], opened["opens"], shut["opens"]) == (["sops"], True, False)
    assert [each["key"] for each in opened["recipients"]] == [other.recipient, age_key.recipient]
    assert [bool(each["openedWith"]) for each in opened["recipients"]] == [False, True]
    assert [bool(each["reason"]) for each in shut["recipients"]] == [True, True]
    repo.write({"x.yaml": (repo.path / "x.yaml").read_text().replace("name: x", "name: z")})
    edited = explain(repo, "x.yaml", "--keys", age_key.file)
    assert (codes(edited), edited["encryption"]["problem"]["code"]) == (["unit-failed"], "integrity")


def test_a_git_secret_file_by_either_name(repo):
    with gnupg_home() as gnupg:
        key = gnupg.generate("cluster")
        repo.write({"x.yaml.secret": gnupg.encrypt(secret("x", a="something").encode(), key)})
        for name in ("x.yaml", "x.yaml.secret"):
            found = explain(repo, name, "--keys", key.file)
            assert (found["file"], found["storedAs"], names(found)) == ("x.yaml", "x.yaml.secret", ["x"])
    found = explain(repo, "x.yaml")
    assert (found["encryption"]["schemes"], found["encryption"]["opens"]) == (["git-secret"], False)
    assert found["included"]
    assert found["encryption"]["recipients"][0]["reason"]


def test_finds_the_file_from_a_subfolder(repo, monkeypatch):
    repo.write({"app/x.yaml": config_map("x")}).commit()
    monkeypatch.chdir(repo.path / "app")
    for name in ("x.yaml", "app/x.yaml", "../app/x.yaml", repo.path / "app/x.yaml"):
        out = run(name).stdout
        assert out.startswith("app/x.yaml is included")
        assert "Last sync: unknown (no cluster is configured" in out
    for name, words in {"y.yaml": "no such file", ".": "a folder", "../../x": "outside"}.items():
        assert words in run(name, status=1).stderr
    repo.remove("app/x.yaml")
    assert "is included" in run("x.yaml", "--ref=main").stdout


def test_last_results(repo, cluster):
    repo.write({"x.yaml": config_map("good") + config_map("old")})
    cluster.sync(repo)
    repo.write({"x.yaml": config_map("good") + config_map("bad", **{"not a key": "a"})})
    cluster.sync(repo, status=1)
    repo.write({"x.yaml": config_map("good") + config_map("bad") + config_map("new")})
    found = explain(repo, "x.yaml", cluster=("--kubeconfig", cluster.kubeconfig, "--name", cluster.name))
    results = {each["name"]: each["lastResult"] for each in found["objects"]}
    assert results == {"good": "applied", "bad": "failed", "new": "absent", "old": "stale"}
    assert found["cluster"]["state"] == "failed"


def test_a_silent_cluster_fails_nothing(repo, tmp_path, monkeypatch):
    monkeypatch.setattr(explain_cluster, "CLUSTER_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = {"server": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        config = write_kubeconfig(tmp_path / "config.json", server, {})
        found = explain(repo.write({"x.yaml": config_map("x")}), "x.yaml", cluster=("--kubeconfig", config))
    assert "did not answer" in found["cluster"]["reason"]
    assert names(found) == ["x"]


def test_an_encrypted_name_is_not_made_up(repo, cluster, age_key):
    repo.write({"x.yaml": age_key.encrypt(secret("db", a="something"))})
    assert names(explain(repo, "x.yaml")) == ["<encrypted>"]
    cluster.sync(repo, "--keys", age_key.file)
    found = explain(repo, "x.yaml", cluster=("--kubeconfig", cluster.kubeconfig, "--name", cluster.name))
    assert [(each["name"], each["lastResult"], each["unsent"]) for each in found["objects"]] == [
        ("db", "applied", None)
    ]


@pytest.mark.parametrize("has_units", [True, False])
def test_with_no_path_each_cluster_or_overlay_is_a_tree(repo, has_units):
    repo.write(under("base", {"kustomization.yaml": kustomization(resources=["map.yaml"])}))
    repo.write({"base/map.yaml": config_map("map"), "base/left.yaml": config_map("left")})
    for name in ("prod", "test"):
        overlay = kustomization(resources=["../base"], commonAnnotations={"stage": name})
        repo.write({f"{name}/kustomization.yaml": overlay})
        if has_units:
            repo.write({f"clusters/{name}/apps.yaml": flux.kustomization("apps", name)})
    found = explain(repo, "base/map.yaml")
    assert (found["included"], found["reasons"]) == (True, [])
    assert [chain[0] for chain in chains(found)] == [
        "clusters/" * has_units + name for name in ("prod", "test")
    ]
    assert codes(explain(repo, "base/left.yaml")) == ["not-listed"]
