"""`dependsOn[].readyExpr`."""

import pytest

from keyhaul.build.cel import Expression
from keyhaul.errors import LimitError
from tests.support.agent import brisk_agent
from tests.support.check import findings
from tests.support.flux import kustomization
from tests.support.helm import BOOTSTRAP, VALUES_ONLY, released
from tests.support.manifests import config_map, crd, manifest, widget

READY = "dep.status.conditions.filter(e, e.type == 'Ready').all(e, e.status == 'True')"
OBSERVED = "dep.metadata.generation == dep.status.observedGeneration"
IN_STEP = (
    f"dep.metadata.labels['app/version'] == self.metadata.labels['app/version'] && {READY} && {OBSERVED}"
)


def unit(name, namespace, *objects, version="1", on=None, **spec):
    if on:
        spec["dependsOn"] = [{"name": on[0], "readyExpr": on[1]}]
    labels = {"labels": {"app/version": version}}
    declared = kustomization(
        name, f"./{name}", labels, namespace, sourceRef=BOOTSTRAP, targetNamespace=namespace, **spec
    )
    return {f"root/{name}.yaml": declared, f"{name}/all.yaml": config_map(name) + "".join(objects)}


def passing(cluster, repo, dependency, expressions, *options, source=None):
    """The names of the expressions that let their unit through."""
    for name, text in expressions.items():
        repo.write(unit(name, cluster.name, on=(dependency, text)))
    result = cluster.sync(source() if source else repo, "--path=root", *options, status=1)
    states = {each["name"].rpartition("/")[2]: each["state"] for each in result.json["units"]}
    assert {states[name] for name in expressions} <= {"synced", "blocked"}, result.out
    found = {name for name in expressions if states[name] == "synced"}
    assert options or found == set(cluster.names()) & expressions.keys()
    return found


@pytest.mark.parametrize("options", [(), ("--dry-run",)])
def test_a_ready_kustomization(cluster, repo, options):
    repo.write(unit("base", cluster.name, wait=True))
    true = {
        "in-step": IN_STEP,
        "healthy": "dep.status.conditions.exists(c, c.type == 'Healthy' && c.status == 'True')",
        "applied": "dep.status.lastAppliedRevision == dep.status.lastAttemptedRevision",
        "sets": "sets.contains(['./base', './x'], [dep.spec.path]) && !has(dep.spec.suspend)",
    }
    false = {"other": "dep.metadata.name == 'other'", "absent": "dep.metadata.labels.absent == 'x'"}
    assert passing(cluster, repo, "base", true | false, *options) == true.keys()


def test_it_replaces_the_built_in_check_unless_flux_is_set_to_add_them(cluster, repo):
    repo.write(unit("base", cluster.name, config_map("bad", **{"bad key": "x"})))
    expressions = {"ready": READY, "observed": OBSERVED, "named": "dep.metadata.name == 'base'"}
    patch = "- op: add\n  path: /spec/template/spec/containers/0/args/-\n"
    patch += "  value: --feature-gates=AdditiveCELDependencyCheck=true\n"
    for controller, expected in (("(kustomize|helm)-controller", set()), ("helm-controller", {"named"})):
        spec = {
            "kustomize": {"patches": [{"target": {"kind": "Deployment", "name": controller}, "patch": patch}]}
        }
        repo.write(
            {"root/flux.yaml": manifest("fluxcd.controlplane.io/v1", "FluxInstance", "flux", spec=spec)}
        )
        assert passing(cluster, repo, "base", expressions) == expected


def test_a_revision_is_written_as_flux_does(cluster, repo):
    spec = {"url": repo.url, "ref": {"branch": "main"}}
    source = manifest(
        "source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", {"namespace": "flux-system"}, spec=spec
    )
    repo.write(unit("base", cluster.name) | {"root/source.yaml": source})
    expressions = {
        name: f"dep.status.lastAppliedRevision.matches('^{name}@sha1:[0-9a-f]{{40}}$')"
        for name in ("main", "dev")
    }
    assert passing(cluster, repo, "base", expressions, source=lambda: repo.commit() and repo.url) == {"main"}


def test_the_revision_of_a_folder_cannot_be_spelled(cluster, repo):
    repo.write(unit("base", cluster.name))
    repo.write(unit("app", cluster.name, on=("base", "!dep.status.lastAppliedRevision.startsWith('dev')")))
    assert "needs a revision as Flux writes it" in cluster.sync(repo, "--path=root", status=1).out
    assert cluster.names() == ["base"]


@pytest.mark.parametrize("options", [(), ("--dry-run",)])
def test_a_release(cluster, repo, options):
    repo.write(released("db", values={"app": {"version": "v1"}}, test={"enable": True}))
    for name, version in (("same", "v1"), ("ahead", "v2")):
        text = f"dep.spec.values.app.version == self.spec.values.app.version && {READY} && {OBSERVED}"
        repo.write(
            released(
                name, values={"app": {"version": version}}, dependsOn=[{"name": "db", "readyExpr": text}]
            )
        )
    true = {
        "history": "dep.status.history.exists(e, e.status == 'deployed' && e.chartVersion == '1.0.0')",
        "attempted": "dep.status.lastAttemptedRevision == '1.0.0' && dep.status.history[0].version == 1",
        "tested": "dep.status.conditions.exists(c, c.type == 'TestSuccess' && c.status == 'True')",
    }
    false = {"newer": "dep.status.history[0].chartVersion.startsWith('2.')"}
    assert passing(cluster, repo, "db", true | false, *options) == true.keys()
    assert {"same", "ahead"} & set(cluster.names()) == (set() if options else {"same"})


def test_the_agent_asks_again_when_the_dependency_changes(cluster, repo):
    repo.write(
        unit("base", cluster.name) | unit("app", cluster.name, version="2", on=("base", IN_STEP))
    ).commit()
    with brisk_agent(cluster, repo, "--path=root", "--git-poll-interval=1s") as agent:
        agent.until(lambda: "readyExpr is false" in "".join(map(str, agent.lines)))
        assert cluster.names() == ["base"]
        agent.synced(repo.write(unit("base", cluster.name, version="2")).commit())
    assert cluster.names() == ["app", "base"]


def test_a_dependant_is_woken_by_a_release_that_was_ready_before(cluster, repo):
    cluster.request(
        "POST", cluster.path("configmaps"), {"metadata": {"name": "values"}, "data": {"values.yaml": "a: 1"}}
    )
    repo.write(released("db", valuesFrom=[{"kind": "ConfigMap", "name": "values"}]))
    repo.write(unit("app", cluster.name, on=("db", "dep.status.history[0].version == 2"))).commit()
    with brisk_agent(cluster, repo, "--path=root") as agent:
        agent.until(lambda: "readyExpr is false" in "".join(map(str, agent.lines)))
        cluster.patch("configmaps", "values", {"data": {"values.yaml": "a: 2"}})
        agent.until(lambda: "app" in cluster.names())


BAD = {
    "dep.metadata.name ==": "not valid CEL",
    "status.ready == true": "undeclared reference",
    "dep.spec.prune": "must be bool",
    "has(dep.status.inventory)": "needs inventory in status",
    "dep.status.conditions.all(c, c.message != '')": "needs message in conditions",
    "dep.metadata.generation > 3": "needs the number of a generation",
    "!has(self.status.lastAppliedRevision)": "needs self.status",
}


@pytest.mark.parametrize(("text", "words"), BAD.items())
def test_check_sees_what_cannot_be_answered(repo, text, words):
    repo.write(unit("base", "apps") | unit("app", "apps", on=("base", text)))
    (found,) = findings(repo, "root")
    assert words in str(found)


def test_a_declared_field_may_have_any_name(repo):
    text = f"dep.spec.postBuild.substitute.message == 'x' && {READY} && dep.status.observedGeneration >= 0"
    assert not findings(repo.write(unit("base", "apps") | unit("app", "apps", on=("base", text))), "root")


def test_a_bad_expression_fails_its_unit_and_prunes_nothing(cluster, repo):
    repo.write(unit("base", cluster.name) | unit("app", cluster.name, on=("base", "true")))
    cluster.sync(repo, "--path=root")
    repo.write(unit("app", cluster.name, config_map("new"), on=("base", "has(dep.status.inventory)")))
    assert "needs inventory" in cluster.sync(repo, "--path=root", "--prune", status=1).out
    assert cluster.names() == ["app", "base"]


def test_an_expression_has_bounded_memory():
    text = "'aaaaaaaaaaaaaaaa'" + ".replace('a', 'aaaaaaaaaaaaaaaa')" * 10 + " != ''"
    with pytest.raises(LimitError):
        Expression(text).evaluate({})


def test_a_dependency_that_only_the_cluster_has_is_read_from_there(cluster, repo):
    group = f"{cluster.name}.example.com"
    cluster.kubectl("apply", "-f", "-", stdin=crd(group))
    cluster.await_crd(f"widgets.{group}")
    cluster.kubectl("apply", "-f", "-", stdin=widget(group))
    for name, size in (("one", 1), ("two", 2)):
        needed = {"apiVersion": f"{group}/v1", "kind": "Widget", "name": "widget"}
        text = f"dep.spec.size == {size} && has(dep.metadata.uid)"
        repo.write(unit(name, cluster.name, dependsOn=[needed | {"readyExpr": text}]))
    assert "readyExpr is false" in cluster.sync(repo, "--path=root", status=1).out
    assert cluster.names() == ["one"]


@pytest.mark.parametrize("text", ["dep.spec.values.password != ''", "dep['sp' + 'ec'].values.password != ''"])
def test_a_tenant_cannot_ask_about_the_secret_of_another(cluster, repo, age_key, text):
    tenant = f"{cluster.name}-tenant"
    cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": tenant}})
    cluster.kubectl(
        "create", "clusterrolebinding", tenant, "--clusterrole=cluster-admin", f"--serviceaccount={tenant}:t"
    )
    files = released("db", values={"password": "tr0ub4dor"})
    files["root/db.yaml"] = age_key.encrypt(files["root/db.yaml"], "db.yaml", *VALUES_ONLY)
    on_db = [{"name": "db", "namespace": cluster.name, "readyExpr": text}]
    inner = unit("inner", tenant, dependsOn=on_db)
    outer = unit("outer", tenant, inner.pop("root/inner.yaml"), serviceAccountName="t")
    repo.write(files | inner | outer | unit("own", cluster.name, dependsOn=on_db))
    cluster.sync(repo, "--path=root", "--keys", age_key.file, status=1)
    assert cluster.names() == ["db", "own"]
    assert cluster.get("configmaps", "outer", tenant)
    assert not cluster.get("configmaps", "inner", tenant)
