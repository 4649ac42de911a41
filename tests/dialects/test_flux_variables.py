"""Where a Kustomization's variables come from, and that secret ones stay hidden."""

import pytest

from keyhaul.masking.shown import masked
from tests.support.command import keyhaul
from tests.support.flux import FLUX_SYSTEM, kustomization
from tests.support.keys import SECRET_DATA
from tests.support.manifests import config_map, manifest, secret, workload
from tests.support.rendering import bodies, followed
from tests.support.sops import CANARY, told

USER = {"app/a.yaml": config_map("user", a="${v}")}


def taking(*sources, **substitute):
    listed = [
        {
            "kind": "Secret" if "hidden" in name else "ConfigMap",
            "name": name.rstrip("?"),
            "optional": name.endswith("?"),
        }
        for name in sources
    ]
    return {"postBuild": {"substituteFrom": listed, "substitute": substitute}}


def data(result):
    return next(body["data"] for body in bodies(result) if body["metadata"]["name"] == "user")


@pytest.fixture(scope="module")
def hidden(age_key):
    return age_key.encrypt(secret("hidden", FLUX_SYSTEM, v=CANARY), "a.yaml", *SECRET_DATA)


def test_later_sources_win_and_inline_values_beat_all(repo):
    sources = config_map("one", FLUX_SYSTEM, a="a1", b="b1", c="c1") + config_map("two", FLUX_SYSTEM, b="b2")
    unit = kustomization("app", "./app", **taking("one", "two", c="c3"))
    repo.write({"cluster/a.yaml": sources + unit, "app/a.yaml": config_map("user", a="${a} ${b} ${c}")})
    assert data(followed(repo, "cluster")) == {"a": "a1 b2 c3"}


def test_binary_data_gives_no_variables_as_in_flux(repo):
    holder = manifest("v1", "ConfigMap", "one", FLUX_SYSTEM, data={"v": "x"}, binaryData={"a.png": "AAAA"})
    repo.write({"cluster/a.yaml": holder + kustomization("app", "./app", **taking("one")), **USER})
    assert data(followed(repo, "cluster")) == {"a": "x"}


@pytest.mark.parametrize("sources", [["hidden"], ["absent?", "hidden"], ["hidden", "absent?"]])
@pytest.mark.parametrize("folder", ["cluster", "sibling", "cousin", "app"])
def test_an_encrypted_secret_is_found_anywhere_in_the_tree(repo, age_key, hidden, folder, sources):
    others = taking("absent?")
    units = kustomization("app", "./app", **taking(*sources)) + kustomization("s", "./sibling", **others)
    units += kustomization("uncle", "./uncle", **others)
    repo.write({"cluster/a.yaml": units, "uncle/a.yaml": kustomization("cousin", "./cousin", **others)})
    repo.write({"sibling/.keep": "", "cousin/.keep": "", f"{folder}/s.yaml": hidden, **USER})
    result = followed(repo, "cluster", key=age_key)
    assert data(result) == {"a": CANARY}
    assert result.warnings == []
    assert CANARY not in str([masked(each) for each in result.manifests])


@pytest.mark.parametrize(("source", "default"), [("absent", "${w:=d}"), ("absent?", "d")])
def test_a_source_that_only_a_cluster_has_leaves_variables_as_written(repo, source, default):
    repo.write({"cluster/a.yaml": kustomization("app", "./app", **taking(source))})
    result = followed(repo.write({"app/a.yaml": config_map("user", a="${v}", b="${w:=d}")}), "cluster")
    assert data(result) == {"a": "${v}", "b": default}
    assert "ConfigMap/flux-system/absent is not in the repository: v" in str(*result.warnings)


def test_a_variable_chooses_the_path_of_a_child(repo):
    repo.write({"mid/a.yaml": kustomization("app", "./${where}"), **USER})
    repo.write({"cluster/a.yaml": kustomization("mid", "./mid", **taking(where="app"))})
    assert data(followed(repo, "cluster")) == {"a": "${v}"}
    repo.write({"cluster/a.yaml": kustomization("mid", "./mid", **taking("absent"))})
    result = followed(repo, "cluster")
    assert len(bodies(result)) == 2
    assert "spec.path: not followed" in str(result.warnings[-1])


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("spec", [{}, {"namePrefix": "a-"}])
def test_an_undefined_variable_has_its_place(repo, spec, newline):
    text = config_map("other", a="$${v}") + config_map("user", a="x${v}")
    repo.write({"cluster/a.yaml": kustomization("app", "./app", **taking(w="1"), **spec)})
    repo.write({"app/a.yaml": text.replace("\n", newline)})
    (error,) = followed(repo, "cluster").errors
    assert (error.file, error.line, error.key_path) == ("app/a.yaml", 14, ("data", "a"))
    assert {"a": "x"} in [
        each.get("data") for each in bodies(followed(repo, "cluster", allow_undefined_variables=True))
    ]


@pytest.mark.parametrize("flags", [[], ["--no-follow"]])
def test_var_is_for_the_root_alone(repo, flags):
    repo.write({"cluster/a.yaml": config_map("root", a="${v}") + kustomization("app", "./app"), **USER})
    items = keyhaul("render", repo.path, "--path=cluster", "--var=v=given", "-ojson", *flags).json["items"]
    assert [each["data"]["a"] for each in items if "data" in each] == ["given", "${v}"][: 2 - len(flags)]


def below_a_secret(repo, age_key, hidden, **spec):
    repo.write(
        {"cluster/a.yaml": kustomization("mid", "./mid", **taking("hidden")), "cluster/s.yaml": hidden}
    )
    repo.write({"mid/a.yaml": kustomization("app", **{"path": "./app", **spec})})
    repo.write({"app/web.yaml": workload("web"), "app/a.yaml": config_map("user", a="${w:=d}")})
    return followed(repo, "cluster", key=age_key)


@pytest.mark.parametrize(
    "spec",
    [
        {"patches": [{"patch": config_map("user", b="x-${v}")}]},
        {
            "patches": [
                {"patch": '[{"op":"add","path":"/data/b","value":"${v}"}]', "target": {"name": "user"}}
            ]
        },
        {"images": [{"name": "example.invalid/image", "newTag": "${v}"}]},
        {"commonMetadata": {"labels": {"a": "${v}"}, "annotations": {"b": "x${v}"}}},
        {"commonMetadata": {"labels": {"${v}": "a"}}},
        taking(w="x${v}"),
    ],
)
def test_a_secret_stays_masked_through_a_child(repo, age_key, hidden, spec):
    result = below_a_secret(repo, age_key, hidden, **spec)
    assert CANARY in str(bodies(result)[-2:])
    assert CANARY not in str([masked(each) for each in result.manifests])


def test_a_secret_stays_masked_in_a_generated_object(repo, age_key, hidden):
    repo.write(
        {"cluster/a.yaml": kustomization("app", "./app", **taking("hidden")), "cluster/s.yaml": hidden}
    )
    repo.write({"app/kustomization.yaml": "configMapGenerator: [{name: made, literals: ['a=${v}', b=c]}]\n"})
    made = followed(repo, "cluster", key=age_key).manifests[-1]
    assert (made.body["data"]["a"], masked(made)["data"]) == (CANARY, {"a": "<masked>", "b": "c"})


@pytest.mark.parametrize(
    "spec",
    [
        {"path": "./in/${v}/"},
        {"path": "../${v}"},
        {"dependsOn": [{"name": "${v}"}]},
        {"dependsOn": [{"name": "a", "namespace": "x-${v}"}]},
        {"sourceRef": {"kind": "GitRepository", "name": "${v}"}},
        {"sourceRef": {"kind": "${v}", "name": "a"}},
        {"components": ["../${v}"]},
        {"patches": [{"patch": "{${v}"}]},
        {"${v}": "a"},
        {"postBuild": {"substitute": {"${v}": []}}},
        {"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "${v}"}]}},
    ],
)
def test_no_problem_quotes_a_secret(repo, age_key, hidden, spec):
    result = below_a_secret(repo, age_key, hidden, **spec)
    (problem,) = [*result.errors, *result.warnings]
    assert CANARY not in told(problem)


def test_a_tenant_cannot_set_the_variables_of_a_unit_outside_its_namespace(repo):
    reading = {"substituteFrom": [{"kind": "ConfigMap", "name": "settings", "optional": True}]}
    source = {"kind": "GitRepository", "name": "flux-system", **FLUX_SYSTEM}
    root = kustomization(
        "tenant", "tenant", {"namespace": "team"}, serviceAccountName="team", sourceRef=source
    )
    root += kustomization("admin", "admin", postBuild=reading)
    repo.write({"root/all.yaml": root, "admin/a.yaml": config_map("user", a="${v:=safe}")})
    repo.write({"tenant/a.yaml": config_map("settings", FLUX_SYSTEM, v="chosen by the tenant")})
    (user,) = [each for each in bodies(followed(repo, "root")) if each["metadata"]["name"] == "user"]
    assert user["data"] == {"a": "safe"}
