"""Where the lockdown is read from, and what it refuses in a render."""

import asyncio
import threading

import pytest
import yaml

from keyhaul.build.context import RenderSettings
from keyhaul.build.lockdown import Lockdown, Rules
from keyhaul.dialects.helm.units import release_units
from keyhaul.label_selectors import selects
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.folder import FolderSnapshot
from keyhaul.tree.whole import render_whole
from tests.support.command import keyhaul
from tests.support.helm import release, source
from tests.support.manifests import config_map, manifest
from tests.support.renderer import TableCluster, rendering, unit_named
from tests.support.tenants import (
    DEFAULT_ACCOUNT,
    adding,
    controller,
    controllers,
    git_source,
    named,
    platforms,
)
from tests.support.tools import call
from tests.support.trees import folders, kustomization

LOCKED = {"multitenancy": {"enabled": True, "defaultServiceAccount": "x"}}
TENANTS = {"multitenant": True, "tenantDefaultServiceAccount": "x"}


def rendered(repo, **contents):
    repo.write(folders(**{"team": config_map("one"), **contents}))
    settings = RenderSettings(offline=True, local_sources={"flux-system": repo.path})
    return render_whole(FolderSnapshot(repo.path), Opener(Keyring.empty()), ["root"], settings)


def team(**spec):
    return kustomization("team", **{"sourceRef": named("flux-system"), **spec})


def instance(**spec):
    return manifest(
        "fluxcd.controlplane.io/v1", "FluxInstance", "flux", {"namespace": "flux-system"}, spec=spec
    )


def installed(chart, **spec):
    return release("install", chart={"spec": {"chart": chart, "sourceRef": named("c")}}, **spec)


def merged(*args):
    pod = {"spec": {"containers": [{"name": "manager", "args": list(args)}]}}
    return {"patch": manifest("apps/v1", "Deployment", "helm-controller", spec={"template": pod})}


@pytest.mark.parametrize(
    ("flux", "accounts"),
    [
        (controllers(), ("", "")),
        (controller("--default-service-account=x"), ("x", "")),
        (
            controller("--log-level", "info", "--default-service-account", "x", name="helm-controller"),
            ("", "x"),
        ),
        (controller("--default-service-account=y", "--default-service-account=x"), ("x", "")),
        (controller("--default-service-account=$(A)", env=[{"name": "A", "value": "x"}]), ("x", "")),
        (controller("--default-service-account=x", name="source-controller"), ("", "")),
        (instance(cluster={"multitenant": True}), ("default", "default")),
        (instance(cluster=TENANTS), ("x", "x")),
        (instance(cluster={"tenantDefaultServiceAccount": "x"}), ("", "")),
        (
            instance(cluster=TENANTS, kustomize={"patches": [adding(DEFAULT_ACCOUNT, "(helm|a)-.*")]}),
            ("x", "default"),
        ),
        (instance(kustomize={"patches": [merged(DEFAULT_ACCOUNT)]}), ("", "default")),
        (installed("flux2", values=LOCKED), ("x", "x")),
        (
            installed(
                "flux2", values={"helmController": {"container": {"additionalArgs": [DEFAULT_ACCOUNT]}}}
            ),
            ("", "default"),
        ),
        (
            installed("flux2", valuesFrom=[{"kind": "ConfigMap", "name": "v"}])
            + config_map("v", **{"values.yaml": yaml.dump(LOCKED)}),
            ("x", "x"),
        ),
        (
            release(
                "flux",
                chartRef={"kind": "OCIRepository", "name": "c"},
                values={"instance": {"cluster": TENANTS}},
            )
            + source("OCIRepository", "oci://127.0.0.1:9/charts/flux-instance", "c"),
            ("x", "x"),
        ),
        (installed("fluxcapacitor", values=LOCKED), ("", "")),
    ],
    ids=range(16),
)
def test_each_controller_gives_its_own_kind_an_account(repo, flux, accounts):
    tree = rendered(repo, root=platforms("infra") + team() + release(), infra=flux)
    (app,) = release_units(tree.units, "default")[:1]
    assert (unit_named(tree, "team").policy.service_account, app.policy.service_account) == accounts
    assert not tree.errors


@pytest.mark.parametrize("spec", [{}, {"serviceAccountName": "team"}])
def test_a_tenants_copy_of_flux_counts_for_nothing(repo, spec):
    copy = controller(
        "--default-service-account=boss", "--no-cross-namespace-refs", namespace="default"
    ) + kustomization("child")
    root = platforms("infra") + team(**spec)
    tree = rendered(
        repo, root=root, infra=platforms("deep"), deep=controller(DEFAULT_ACCOUNT), team=copy, child=""
    )
    assert unit_named(tree, "child").policy.service_account == "default"
    assert not tree.errors


@pytest.mark.parametrize(
    ("flags", "refused"),
    [
        (["--no-cross-namespace-refs=true"], {"away", "by-chart", "by-ref"}),
        (["--no-cross-namespace-refs=false"], set()),
        (["--watch-all-namespaces=false"], {"away", "team", "by-chart", "by-ref", "at-home"}),
        (["--watch-label-selector", "!shard"], {"at-home"}),
    ],
)
def test_what_flux_would_not_reconcile_fails(repo, flags, refused):
    root = controllers(*flags) + platforms("infra") + team() + kustomization("away") + release("by-chart")
    root += release("by-ref", chartRef={"kind": "OCIRepository", "name": "c", "namespace": "other"})
    root += release("at-home", {"labels": {"shard": "a"}}, chartRef={"kind": "OCIRepository", "name": "c"})
    tree = rendered(repo, root=root, infra="", away="")
    units = [*tree.units, *release_units(tree.units, "default")]
    assert {unit.id.name: unit.errors[0].code for unit in units if unit.errors} == dict.fromkeys(
        refused, "lockdown"
    )


@pytest.mark.parametrize(
    "base", ["https://127.0.0.1:9/org/repo//base?ref=main", "https://127.0.0.1:9/a.yaml"]
)
@pytest.mark.parametrize(
    "flux", [controller("--no-remote-bases"), instance(cluster=TENANTS), ""], ids=range(3)
)
def test_a_remote_base_is_refused_and_a_local_one_is_not(repo, base, flux):
    repo.write(folders(root=flux + team() + platforms("local"), local=config_map("one")))
    repo.write(
        {
            "local/kustomization.yaml": "resources: [all.yaml]",
            "team/kustomization.yaml": f"resources: ['{base}']",
        }
    )
    options = ["--source", f"flux-system={repo.path}", *([] if flux else ["--no-remote-bases"])]
    result = keyhaul("render", repo.path, "--path", "root", "--offline", *options, status=1)
    assert result.err.count("error:") == 1
    assert "team/kustomization.yaml: it names a remote base or file, which --no-remote-bases" in result.err


def test_check_shows_what_an_option_will_stop(repo):
    repo.write(folders(root=kustomization("team"), team=config_map("one")))
    keyhaul("check", repo.path, "--path", "root")
    result = keyhaul("check", repo.path, "--path", "root", "--no-cross-namespace-refs", status=1)
    assert "--no-cross-namespace-refs forbids" in result.out


def test_tenants_wait_for_a_slow_build_that_may_declare_it(repo, monkeypatch):
    from keyhaul.dialects.flux import kustomization as reader

    may_end, build = threading.Event(), reader.build

    def slow(context, folder, *more):
        if folder.path == "infra":
            may_end.wait(60)
        return build(context, folder, *more)

    async def scenario():
        async with rendering(repo) as renders:
            root = platforms("infra") + kustomization("team") + release()
            renders.commit(folders(root=root, infra=controllers(DEFAULT_ACCOUNT), team=config_map("one")))
            tree = await renders.render()
            held = [unit_named(tree, "team"), *release_units(tree.units, "default")]
            assert [each.awaited for each in held] == ["the build of Kustomization/flux-system/infra"] * 2
            may_end.set()
            assert unit_named(await renders.settled(), "team").policy.service_account == "default"

    monkeypatch.setattr(reader, "build", slow)
    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("", True),
        ("a,!b", True),
        ("a in (x, y),b!=z", True),
        ("a notin (x)", False),
        ("a=y", False),
        ("(", False),
    ],
)
def test_selectors(selector, expected):
    assert selects(selector, {"a": "x"}) is expected


def test_the_chart_passes_the_options(request):
    values = {
        "defaultServiceAccount": "x",
        "noCrossNamespaceRefs": True,
        "noRemoteBases": True,
        "shareKeysWith": ["a/b"],
    }
    given = yaml.dump(
        {"git": {"url": "https://127.0.0.1/repo"}, "image": {"repository": "keyhaul"}, "tenants": values}
    ).encode()
    text = call("helm", "template", request.config.rootpath / "deploy/chart", "-f", "-", stdin=given).decode()
    flags = (
        "--default-service-account=x",
        "--no-cross-namespace-refs",
        "--no-remote-bases",
        "--share-keys-with=a/b",
    )
    assert [flag for flag in flags if flag not in text] == []


def test_an_unread_repository_of_the_platform_holds_back_only_possible_tenants(repo):
    elsewhere = git_source("infra", "https://127.0.0.1:9/infra", "flux-system")
    root = elsewhere + platforms("infra", sourceRef=named("infra")) + kustomization("own")
    root += git_source("theirs", "https://127.0.0.1:9/theirs") + kustomization(
        "team", sourceRef=named("theirs")
    )
    snapshot, cluster = (
        FolderSnapshot(repo.write(folders(root=root, own=config_map("a"))).path),
        Remembering(),
    )
    for recorded, code in ((None, "lockdown"), (Lockdown(), "source")):
        cluster.last_lockdown = recorded
        tree = render_whole(
            snapshot, Opener(Keyring.empty()), ["root"], RenderSettings(offline=True), cluster=cluster
        )
        assert [each.code for each in unit_named(tree, "team").errors] == [code]
        assert unit_named(tree, "own").manifests


class Remembering(TableCluster):
    last_lockdown = None

    def recorded_lockdown(self):
        return self.last_lockdown

    def recorded_options(self):
        return Rules()

    def inherited_lockdown(self):
        return self.last_lockdown or Lockdown()
