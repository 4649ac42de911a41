"""A unit that cannot be built does not hide the Flux Operator's default account."""

import pytest

from tests.support.flux import kustomization
from tests.support.manifests import config_map, manifest
from tests.support.resource_sets import marked, resource_set, tree, unit

HOME, APPS = {"namespace": "flux-system"}, {"namespace": "apps"}
BROKEN = config_map("<< inputs.absent >>")
SETS = (
    resource_set("platform", config_map("a"), HOME)
    + resource_set("team", config_map("b"), APPS)
    + resource_set("named", config_map("c"), APPS, serviceAccountName="own")
    + resource_set("paused", config_map("d"), APPS | marked(reconcile="disabled"))
)


def operator(**multitenancy):
    chart = {"spec": {"chart": "flux-operator", "sourceRef": {"kind": "HelmRepository", "name": "a"}}}
    spec = {"chart": chart, "values": {"multitenancy": multitenancy}}
    return manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "flux-operator", HOME, spec=spec)


def deployment():
    env = [{"name": "DEFAULT_SERVICE_ACCOUNT", "value": "limited"}]
    pod = {"spec": {"containers": [{"image": "example.invalid/flux-operator:v1", "env": env}]}}
    return manifest("apps/v1", "Deployment", "operator", HOME, spec={"template": pod})


def held(result):
    names = ("platform", "team", "named", "paused")
    return [name for name in names if "held back" in str([str(each) for each in unit(result, name).errors])]


@pytest.mark.parametrize("declared", [operator(enabled=True, defaultServiceAccount="limited"), deployment()])
@pytest.mark.parametrize("holder", ["Kustomization", "ResourceSet", "both"])
def test_sets_that_name_no_account_are_held_back(repo, declared, holder):
    root = {
        "Kustomization": kustomization("infra", "./infra"),
        "ResourceSet": resource_set("infra", declared + BROKEN, HOME),
        "both": resource_set("infra", kustomization("inner", "./infra") + BROKEN, HOME),
    }[holder]
    assert held(tree(repo, root, SETS, infra=declared + "---\nkind: [")) == ["platform", "team"]


@pytest.mark.parametrize("declared", [operator(enabled=False), config_map("other")])
def test_a_broken_unit_that_sets_no_account_holds_none_back(repo, declared):
    assert held(tree(repo, kustomization("infra", "./infra"), SETS, infra=declared + "---\nkind: [")) == []


def test_a_broken_set_does_not_hide_the_lockdown_of_its_flux_instance(repo):
    spec = {"cluster": {"multitenant": True}}
    instance = manifest("fluxcd.controlplane.io/v1", "FluxInstance", "flux", HOME, spec=spec)
    root = resource_set("infra", instance + BROKEN, HOME) + kustomization("app", "./app")
    assert "held back" in str(unit(tree(repo, root, app=config_map("a")), "app").errors[0])
