"""Flux's rules for ignoring drift, and the selectors in them."""

from urllib.parse import quote

import pytest

from keyhaul.errors import InputError
from keyhaul.label_selectors import parse_selector
from tests.support.check import findings
from tests.support.flux import kustomization
from tests.support.helm import released
from tests.support.manifests import config_map

LABELS = {"db": {"tier": "db", "n": "3"}, "web": {"tier": "web", "a.io/in": ""}, "bare": {}}
SELECTORS = (
    *(
        "",
        " ",
        "tier",
        "!tier",
        "! tier",
        "tier=db",
        "tier == db",
        "tier!=db",
        "tier=",
        "a.io/in=",
        "a.io/in=,tier",
    ),
    *(
        "tier in (db,web)",
        "tier in(db)",
        "tier notin (db, x)",
        "tier in ()",
        "a.io/in in (x,)",
        "a.io/in in (,)",
    ),
    *("n>2", "n<3", "tier>1", "tier,!n", "tier in (db),n in (3)", "in", "in in (in)", "tier=notin"),
    *(
        "tier in db",
        "tier in (db",
        "tier in (a b)",
        "tier,",
        ",tier",
        "!tier=db",
        "tier=a=b",
        "tier db",
        "n>x",
    ),
    *(
        "n>",
        "n>-1",
        "-a=b",
        "a/b/c",
        "A.io/b",
        "tier=a/b",
        "tier=" + "x" * 64,
        "tier in ((db))",
        "(",
        "!",
        "=db",
    ),
)


def test_selectors_mean_what_they_do_to_the_api_server(cluster):
    for name, labels in LABELS.items():
        cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": name, "labels": labels}})
    for text in SELECTORS:
        path = f"{cluster.path('configmaps')}?labelSelector={quote(text)}"
        try:
            selector = parse_selector(text)
        except InputError:
            with pytest.raises(AssertionError, match="BadRequest"):
                cluster.request("GET", path)
        else:
            expected = {each["metadata"]["name"] for each in cluster.request("GET", path)["items"]}
            assert {name for name, labels in LABELS.items() if selector.matches(labels)} == expected, text


def as_release(objects, rules, namespace):
    return released("app", objects, driftDetection={"mode": "enabled", "ignore": rules})


def as_kustomization(objects, rules, namespace):
    declared = kustomization("app", "./app", targetNamespace=namespace, ignore=rules)
    return {"root/app.yaml": declared, "app/all.yaml": objects}


@pytest.mark.parametrize("declared", [as_release, as_kustomization])
def test_only_the_drift_of_what_a_rule_selects_is_ignored(cluster, repo, declared):
    targets = {
        "in": {"labelSelector": "tier in (web)"},
        "notin": {"labelSelector": "tier, tier notin (web)"},
        "absent": {"annotationSelector": "!tier"},
        "anchored": {"name": "d|we.", "kind": "Config.*", "version": "v1"},
    }
    data = dict.fromkeys(targets, "git")
    objects = "".join(
        config_map(name, {"labels": each, "annotations": each}, **data) for name, each in LABELS.items()
    )
    rules = [{"paths": [f"/data/{key}"], "target": target} for key, target in targets.items()]
    repo.write(declared(objects, rules, cluster.name))
    assert not cluster.sync(repo, "--path=root").json["warnings"]
    for name in LABELS:
        cluster.patch("configmaps", name, {"data": dict.fromkeys(targets, "drifted")})
    cluster.sync(repo, "--path=root")
    kept = {
        name: {key for key, value in cluster.get("configmaps", name)["data"].items() if value != "git"}
        for name in LABELS
    }
    assert kept == {"db": {"notin"}, "web": {"in", "anchored"}, "bare": {"absent"}}


@pytest.mark.parametrize("declared", [as_release, as_kustomization])
@pytest.mark.parametrize("target", [{"labelSelector": "a in b"}, {"annotationSelector": "a,"}, {"name": "("}])
def test_a_target_that_does_not_parse_is_an_error(repo, declared, target):
    repo.write(declared(config_map("a"), [{"paths": ["/data"], "target": target}], "apps"))
    (found,) = findings(repo, "root")
    assert f"ignore[0].target.{next(iter(target))}" in str(found)
