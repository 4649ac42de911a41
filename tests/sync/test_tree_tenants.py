"""A unit with serviceAccountName, and all below it, has that account's rights and no more."""

import pytest

from keyhaul.build.context import RenderSettings
from keyhaul.dialects.paths import render
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.folder import FolderSnapshot
from keyhaul.tree.follow import follow
from tests.support.argo import HERE, URL, application
from tests.support.cluster import actions
from tests.support.helm import chart_files, release
from tests.support.kustomize import under
from tests.support.manifests import config_map, manifest, secret
from tests.support.trees import folders, kustomization, states, sync_tree

RBAC = "rbac.authorization.k8s.io"
THEIRS = {"name": "login", "namespace": "other"}


def account(cluster, name, *resources):
    rules = [{"apiGroups": [""], "resources": list(resources), "verbs": ["*"]}]
    return manifest(f"{RBAC}/v1", "Role", name, rules=rules) + manifest(
        f"{RBAC}/v1",
        "RoleBinding",
        name,
        roleRef={"apiGroup": RBAC, "kind": "Role", "name": name},
        subjects=[{"kind": "ServiceAccount", "name": name, "namespace": cluster.name}],
    )


def test_a_tenant_and_its_children_apply_and_prune_as_its_account(cluster, relay, repo):
    base = config_map("root")
    root = base + account(cluster, "team", "configmaps") + kustomization("team", serviceAccountName="team")
    repo.write(folders(root=root, team=config_map("one") + kustomization("child"), child=config_map("two")))
    sync_tree(cluster, repo, "--dry-run")
    sync_tree(cluster, repo)
    sync_tree(cluster, repo.write(folders(root=base)), "--prune")
    assert cluster.names() == ["root"]
    assert {
        (each.method, name, each.headers.get("Impersonate-User"))
        for each in relay.writes()
        for name in ("one", "two")
        if f"/configmaps/{name}" in each.path
    } == {
        (method, name, f"system:serviceaccount:{cluster.name}:team")
        for method in ("PATCH", "DELETE")
        for name in ("one", "two")
    }


def test_a_tenant_gains_no_rights_through_what_it_declares(cluster, repo):
    cluster.kubectl(
        "create", "-f", "-", stdin=account(cluster, "team", "configmaps") + account(cluster, "boss", "*")
    )
    made, labelled, outside = f"{cluster.name}-made", f"{cluster.name}-labelled", {"namespace": "default"}
    as_flux = {"labels": {"app.kubernetes.io/part-of": "flux", "app.kubernetes.io/instance": "x"}}
    root = kustomization("team", serviceAccountName="team") + kustomization("admin", prune=False)
    repo.write(folders(root=root, team=config_map("own"), admin=config_map("kept") + config_map("left")))
    sync_tree(cluster, repo.write(under("chart", chart_files())))
    repo.write(
        folders(
            admin=config_map("kept"),
            team=config_map("own")
            + kustomization("inside")
            + kustomization("outside", outside)
            + kustomization("promoted", serviceAccountName="boss")
            + release("app", outside, targetNamespace=made, install={"createNamespace": True}),
            inside=secret("a")
            + manifest("v1", "Namespace", labelled, as_flux)
            + config_map("x", {"namespace": labelled}),
            outside=secret("b") + config_map("left"),
            promoted=secret("c"),
        )
    )
    result = sync_tree(cluster, repo, status=1)
    failed = {name for name, state in states(result).items() if state == "failed"}
    assert failed == {"inside", "outside", "promoted", "app"}
    assert "may not create a Kustomization in default" in result.err
    assert "nor act as boss" in result.err
    assert cluster.names("secrets") == []
    assert [cluster.get("namespaces", name) for name in (made, labelled)] == [None, None]

    cluster.kubectl("delete", "rolebinding", "team")
    result = sync_tree(cluster, repo.write(folders(team=config_map("own"))), "--prune", status=1)
    assert actions(result)["left"] == "failed"
    assert "left" in cluster.names()


def test_a_tenant_cannot_give_values_to_a_release_that_is_not_its_own(cluster, repo):
    optional = [{"kind": "ConfigMap", "name": "values", "optional": True}]
    tenant = kustomization("team", {"namespace": "default"}, serviceAccountName="nobody")
    values = config_map("values", {"namespace": cluster.name}, **{"values.yaml": "colour: black"})
    repo.write(
        under("chart", chart_files()) | folders(root=tenant + release(valuesFrom=optional), team=values)
    )
    assert states(sync_tree(cluster, repo, status=1))["team"] == "failed"
    assert cluster.get("configmaps", "app")["data"]["colour"] == "red"


@pytest.mark.parametrize("way", ["a source's login", "a variable in an address"])
def test_a_tenant_cannot_send_another_namespaces_secret_to_its_own_server(cluster, repo, web, way):
    here, web.login = {"namespace": cluster.name}, "never"
    source, stolen = "source.toolkit.fluxcd.io/v1", {"name": "login"}
    if way == "a source's login":
        kind = "HelmRepository"
        team = manifest(source, kind, "x", here, spec={"url": web.url, "secretRef": stolen})
        chart = {"spec": {"chart": "app", "sourceRef": {"kind": kind, "name": "x", **here}}}
        team += release("app", {"namespace": "default"}, chart=chart)
    else:
        kind = "Kustomization"
        team = kustomization("thief", here, postBuild={"substituteFrom": [{"kind": "Secret", **stolen}]})
    address = {"url": web.url + "/${password}.git"}
    thief = manifest(source, "GitRepository", "x", {"namespace": "default"}, spec=address)
    thief += kustomization(
        "fetch", {"namespace": "default"}, sourceRef={"kind": "GitRepository", "name": "x"}
    )
    root = secret("login", username="admin", password="not-the-tenants")
    root += kustomization("team", {"namespace": "default"}, serviceAccountName=cluster.name)
    result = sync_tree(cluster, repo.write(folders(root=root, team=team, thief=thief)), status=1)
    assert f"which may not create a {kind} in {cluster.name}" in result.err
    assert web.authorizations == set()  # not one request

    plural = {"HelmRepository": "helmrepositories", "Kustomization": "kustomizations"}[kind]
    rules = [{"apiGroups": ["*"], "resources": [plural], "verbs": ["create"]}]
    cluster.kubectl("create", "-f", "-", stdin=manifest(f"{RBAC}/v1", "Role", "trusted", rules=rules))
    cluster.kubectl(
        "create", "rolebinding", "trusted", "--role=trusted", f"--serviceaccount=default:{cluster.name}"
    )
    assert "would read Secrets outside" not in sync_tree(cluster, repo, status=1).err
    assert web.authorizations


class Rights:
    """Stands for a cluster in which `admin` may do anything, and others anything in their own namespace."""

    def __init__(self, *granted):
        self.granted, self.refused = granted, {}

    def __call__(self, object_id):
        return None

    def may_create(self, account, object_id):
        return account.name == "admin" or object_id.namespace in (account.namespace, *self.granted)


def refusals(repo, rights, **contents):
    snapshot = FolderSnapshot(repo.write(folders(**contents)).path)
    with Keyring([]) as keyring:
        result = render(snapshot, Opener(keyring), ["root"], RenderSettings())
        follow(result, cluster=rights)
    return [error.message for unit in result.units for error in unit.errors]


def tenant(name):
    return kustomization(name, {"namespace": name}, serviceAccountName=name)


@pytest.mark.parametrize(
    "spec",
    [
        {"chart": {"repository": "http://x.invalid", "name": "a", "chartPullSecret": THEIRS}},
        {"chart": {"git": "http://x.invalid", "path": "a", "secretRef": THEIRS}},
        {"chart": {"git": "http://x.invalid", "path": "a"}, "valuesFrom": [{"secretKeyRef": THEIRS}]},
    ],
)
def test_a_tenants_flux_v1_release_names_no_secret_of_another_namespace(repo, spec):
    team = manifest("helm.fluxcd.io/v1", "HelmRelease", "app", {"namespace": "team"}, spec=spec)
    (refusal,) = refusals(repo, Rights(), root=tenant("team"), team=team)
    assert "may not create a HelmRelease in other" in refusal
    assert refusals(repo, Rights("other")) == []


def test_a_tenant_below_a_mightier_account_is_still_a_tenant(repo):
    spec = {"url": "http://x.invalid", "secretRef": {"name": "login"}}
    team = manifest("source.toolkit.fluxcd.io/v1", "GitRepository", "x", {"namespace": "other"}, spec=spec)
    (refusal,) = refusals(repo, Rights(), root=tenant("admin"), admin=tenant("team"), team=team)
    assert "team/team, which may not create a GitRepository in other" in refusal

    reader = kustomization(
        "reader",
        {"namespace": "other"},
        postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]},
    )
    claim = {"team": config_map("vars", {"namespace": "other"}), "reader": config_map("read")}
    (refusal,) = refusals(repo, Rights(), admin=tenant("team") + reader, **claim)
    assert "other/vars is not in the repository" in refusal


def test_a_tenants_source_is_found_only_in_the_namespace_that_it_was_checked_for(repo):
    repo.git("init", "--quiet")
    repo.git("remote", "add", "origin", URL)
    team = application(metadata={"namespace": "team"}, destination={**HERE, "namespace": "granted"})
    spec = {"url": "http://127.0.0.1:1/x.git", "secretRef": {"name": "login"}}
    app = manifest("source.toolkit.fluxcd.io/v1", "GitRepository", "x", spec=spec) + kustomization(
        "fetch", sourceRef={"kind": "GitRepository", "name": "x", "namespace": "default"}
    )
    (refusal,) = refusals(repo, Rights("granted"), root=tenant("team"), team=team, app=app)
    assert refusal.startswith("GitRepository/default/x is not in the repository")


def test_a_dry_run_does_not_try_a_release_that_its_tenant_may_not_declare_yet(cluster, repo):
    values = [{"kind": "Secret", "name": "login", "valuesKey": "password", "targetPath": "colour"}]
    cluster.kubectl("create", "-f", "-", stdin=secret("login", password="not-the-tenants"))
    root = account(cluster, "any", "configmaps")
    root += kustomization("team", {"namespace": "default"}, serviceAccountName="nobody")
    telling = {"chart/templates/tell.yaml": '{{ fail (.Values.colour | upper | replace "-" " ") }}'}
    repo.write(under("chart", chart_files()) | telling | folders(root=root, team=release(valuesFrom=values)))
    result = sync_tree(cluster, repo, "--dry-run", status=0)
    assert "NOT THE TENANTS" not in result.err
    assert "not tried" in result.err


def test_a_refused_unit_does_not_prune_as_the_account_above_its_tenant(cluster, repo):
    cluster.kubectl("create", "-f", "-", stdin=account(cluster, "boss", "*"))
    root = kustomization("boss", serviceAccountName="boss") + kustomization("keeper", prune=False)
    boss = kustomization("team", serviceAccountName="team")
    team = kustomization("stays")
    repo.write(
        folders(root=root, boss=boss, team=team, stays="", keeper=config_map("a") + config_map("left"))
    )
    sync_tree(cluster, repo)
    grab = {"team": team + kustomization("grab", {"namespace": "default"}), "grab": config_map("left")}
    sync_tree(cluster, repo.write(folders(keeper=config_map("a"), **grab)), status=1)
    result = sync_tree(cluster, repo.write(folders(team=team)), "--prune", status=1)
    assert (actions(result)["left"], cluster.names()) == ("failed", ["a", "left"])
