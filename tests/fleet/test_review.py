"""The commands that need no cluster, on a tree that names several."""

import pytest
import yaml
from msgspec import UNSET

from keyhaul.build.context import RenderSettings
from keyhaul.build.kustomize import build
from keyhaul.review.diff.commits.compare import against_commit
from keyhaul.review.diff.markdown import as_markdown
from keyhaul.review.diff.text import body, summary
from keyhaul.review.explain.explain import explain
from keyhaul.review.rendering import Review
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.source.open import open_base, open_source
from tests.support.argo import URL, application_set, argo_secret
from tests.support.check import findings
from tests.support.fleet import kube_config
from tests.support.flux import kustomization
from tests.support.forker import forked
from tests.support.helm import chart_files, release
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.manifests import config_map, manifest, secret

EAST, WEST = "default/east", "default/west"
VALUES = {"valuesFrom": [{"kind": "ConfigMap", "name": "values"}]}
CHART = {f"chart/{name}": text for name, text in chart_files().items()}


def unit(name, on=None, path="web", **spec):
    source = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
    return kustomization(
        name, path, namespace="default", sourceRef=source, **spec, **(kube_config(on) if on else {})
    )


def built(folder, text):
    return {f"{folder}/kustomization.yaml": "resources: [all.yaml]\n", f"{folder}/all.yaml": text}


def values(colour):
    return config_map("values", **{"values.yaml": f"colour: {colour}"})


FLEET = {
    "root/units.yaml": unit("east", "east") + unit("west", "west"),
    **built("web", config_map("web", colour="red")),
}


@pytest.fixture
def compare(repo, age_key):
    def run(base, changes):
        repo.write(base).commit()
        repo.write(changes)
        with Keyring([age_key.file], None) as keyring:
            sides = open_base(str(repo.path), "HEAD"), open_source(str(repo.path))
            return against_commit(*sides, Review(keyring, ["root"], RenderSettings(offline=True)))

    return run


def changes(difference, kind="ConfigMap"):
    return [(each.action, each.name, each.clusters) for each in difference.objects if each.kind == kind]


def test_check_gives_an_equal_finding_once_with_its_clusters(repo):
    repo.write(
        FLEET
        | built("web", manifest("v1", "ConfigMap", "web", data={"port": 80}))
        | {"web/lost.yaml": config_map("a")}
    )
    repo.write({"root/own.yaml": unit("own"), "root/bad.yaml": unit("bad", "west", "absent")})
    assert {(each.code, each.file, each.clusters) for each in findings(repo, "root")} == {
        ("not-a-string", "web/all.yaml", ("in-cluster", EAST, WEST)),
        ("not-included", "web/lost.yaml", UNSET),
        ("render-failed", "root/bad.yaml", (WEST,)),
    }
    assert f"  on in-cluster, {EAST}, {WEST}\n" in forked("check", repo.path, "--path=root", status=1).out


def test_check_reads_a_release_for_another_cluster(repo):
    repo.write({"root/all.yaml": release(**kube_config("east"), maxHistory="many")})
    assert [(each.code, each.clusters) for each in findings(repo, "root")] == [("render-failed", (EAST,))]


def test_render_prints_another_clusters_objects_only_if_asked(repo):
    def render(*options, **how):
        return forked("render", repo.path, "--path=root", "--expand-charts", *options, **how)

    def printed(*options):
        objects = (each for each in yaml.safe_load_all(render(*options).out) if each["kind"] == "ConfigMap")
        return [
            (
                each["metadata"]["name"],
                each["metadata"]["annotations"]["keyhaul.dev/cluster"],
                each["data"].get("colour"),
            )
            for each in objects
        ]

    repo.write(FLEET | CHART | {"root/app.yaml": values("teal") + release(**kube_config("east"), **VALUES)})
    plain = render("-o", "json")
    assert [each["metadata"]["name"] for each in plain.json["items"] if each["kind"] == "ConfigMap"] == [
        "values"
    ]
    assert plain.json["otherClusters"][1] == {"name": WEST, "objects": 1}
    assert f"1 object for {WEST}" in plain.err
    assert printed("--cluster", WEST) == [("web", WEST, "red")]
    assert printed("--all-clusters") == [
        ("values", "in-cluster", None),
        ("web", EAST, "red"),
        ("app", EAST, "teal"),
        ("web", WEST, "red"),
    ]
    unknown = render("--cluster", "north", status=1)
    assert (unknown.out, WEST in unknown.err) == ("", True)
    repo.write({"web/all.yaml": "kind: ["})
    assert f"on {EAST}: web/" in render(status=1).err


def test_an_equal_change_is_shown_once(compare):
    found = compare(FLEET, {"web/all.yaml": config_map("web", colour="blue")})
    assert changes(found) == [("configured", "web", (EAST, WEST))]
    heading = f"! ConfigMap/web configured on {EAST}, {WEST} (web/all.yaml)"
    assert str(next(body(found))) == heading
    assert heading in as_markdown(found)
    assert summary(found).endswith(": 1 configured on 2 clusters")


def test_a_variable_of_the_hub_changes_only_the_cluster_that_reads_it(compare, monkeypatch):
    def reading(name):
        return unit(name, name, name, postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": name}]})

    tops, job = [], build.Job
    monkeypatch.setattr(
        build, "Job", lambda contents, top, *more: tops.append(top) or job(contents, top, *more)
    )
    base = {"root/units.yaml": reading("east") + reading("west")}
    for name in ("east", "west"):
        base |= built(name, config_map("web", colour="${colour}"))
        base[f"root/{name}.yaml"] = config_map(name, colour="red")
    found = compare(base, {"root/east.yaml": config_map("east", colour="blue")})
    assert changes(found) == [("configured", "east", UNSET), ("configured", "web", (EAST,))]
    assert {top.rpartition("/")[2] for top in tops} & {"east", "west"} == {"east"}


def test_a_changed_build_gets_the_variables_of_an_unchanged_one_on_the_hub(compare):
    reading = {"substituteFrom": [{"kind": "ConfigMap", "name": "settings"}]}
    base = {"root/units.yaml": unit("east", "east", postBuild=reading) + unit("settings", path="settings")}
    base |= built("settings", config_map("settings", colour="teal")) | built(
        "web", config_map("web", colour="red")
    )
    [change] = compare(base, {"web/all.yaml": config_map("web", colour="${colour}")}).objects
    assert [(each.before, each.after) for each in change.fields] == [("red", "teal")]


def test_the_hubs_values_change_a_release_on_another_cluster(compare):
    base = CHART | {"root/app.yaml": release(**kube_config("east"), **VALUES), "root/v.yaml": values("teal")}
    found = compare(base, {"root/v.yaml": values("pink")})
    assert changes(found) == [("configured", "values", UNSET), ("configured", "app", (EAST,))]
    assert found.objects[-1].release == "HelmRelease/default/app"


def test_a_unit_moves_between_clusters(compare):
    stays = unit("stays", "east", "stays")
    base = FLEET | {f"{name}/all.yaml": config_map(name) for name in ("stays", "goes", "own")}
    base["root/units.yaml"] = (
        stays + unit("web", "east") + unit("goes", "east", "goes") + unit("own", path="own")
    )
    found = compare(base, {"root/units.yaml": stays + unit("web", "west") + unit("own", "west", "own")})
    assert changes(found) == [
        ("held", "own", UNSET),
        ("pruned", "goes", (EAST,)),
        ("held", "web", (EAST,)),
        ("created", "own", (WEST,)),
        ("created", "web", (WEST,)),
    ]


def test_a_cluster_that_leaves_keeps_its_objects(compare):
    base = FLEET | {"root/units.yaml": unit("east", "east") + secret("east", value="a")}
    found = compare(base, {"root/units.yaml": unit("west", "west")})
    assert changes(found) == [("held", "web", (EAST,)), ("created", "web", (WEST,))]


def test_a_broken_hub_removes_nothing_elsewhere(compare):
    found = compare(FLEET, {"root/units.yaml": "kind: ["})
    assert (found.ok, found.objects) == (False, [])


def test_an_encrypted_cluster_secret_is_not_spared(compare, repo, age_key):
    repo.git("init", "--quiet")
    repo.git("remote", "add", "origin", URL)
    login = argo_secret("east", "cluster", name="east", server="https://east.invalid", config="{}")
    selector = {"matchLabels": {"argocd.argoproj.io/secret-type": "cluster"}}
    base = built("web", config_map("web", colour="red")) | {
        "root/login.yaml": age_key.encrypt(login, "login.yaml", *SECRET_DATA),
        "root/set.yaml": application_set(
            [{"clusters": {"selector": selector}}], "web-{{name}}", {"path": "web"}
        ),
    }
    base["root/set.yaml"] = base["root/set.yaml"].replace("https://kubernetes.default.svc", "'{{server}}'")
    found = compare(base, {"web/all.yaml": config_map("web", colour="blue")})
    assert changes(found) == [("configured", "web", ("east",))]


def test_a_unit_for_another_cluster_uses_its_own_key(repo, age_key, tmp_path):
    own = AgeKey.generate(tmp_path / "own.agekey")
    keys = secret("keys", **{"own.agekey": own.file.read_text()})
    decryption = {"provider": "sops", "secretRef": {"name": "keys"}}
    repo.write(
        {
            "root/all.yaml": unit("east", "east", decryption=decryption),
            "root/keys.yaml": age_key.encrypt(keys, "keys.yaml", *SECRET_DATA),
            "web/all.yaml": own.encrypt(secret("web", a="something"), "all.yaml", *SECRET_DATA),
        }
    )
    with Keyring([age_key.file], None) as keyring:
        review = Review(keyring, ["root"])
        hub = review.render(open_source(str(repo.path)), review.opener(), ["root"])
        assert ({each.path for each in hub.decrypted}, hub.stood_in) == (
            {"root/keys.yaml", "web/all.yaml"},
            [],
        )


def test_explain_names_the_clusters_of_a_file(repo):
    repo.write(
        FLEET | CHART | {"root/app.yaml": release(**kube_config("east")), "web/lost.yaml": config_map("a")}
    )

    def explained(file):
        return explain(open_source(str(repo.path)), Review(None, ["root"]), file, None)

    found = explained("web/all.yaml")
    assert (found.included, [each.cluster for each in found.objects]) == (True, [EAST, WEST])
    assert [step.name for step in found.chains[0][:2]] == ["root", "Kustomization/default/east"]
    assert [(each.kind, each.cluster) for each in explained("chart/values.yaml").objects] == [
        ("HelmRelease", EAST)
    ]
    assert [each.code for each in explained("web/lost.yaml").reasons] == ["not-listed"]
