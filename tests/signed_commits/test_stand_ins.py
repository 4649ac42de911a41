"""GitRepositories that stand for the synced revision without being declared under its URL."""

import pytest
import yaml

from keyhaul.build.context import RenderSettings
from tests.signed_commits.signing import git_repository, named, verify, words
from tests.support import helm
from tests.support.agent import running_agent
from tests.support.check import findings, places
from tests.support.cluster import codes
from tests.support.flux import kustomization
from tests.support.manifests import config_map, crd, manifest, namespace, secret
from tests.support.repository import Repository

ONLINE = RenderSettings()
FORMS = ["FluxInstance", "merge patch", "flux-instance", "flux2-sync"]


def installer(form, home, url, kind="GitRepository", source_kind="GitRepository", **fields):
    """Its source and root Kustomization are named `home`. The one of `kind` gets the `fields`."""

    def release(chart, values):
        return helm.release(home, {"namespace": home}, chart=helm.from_repository(chart=chart), values=values)

    if form == "flux2-sync":
        specs = {"GitRepository": {"url": url, "ref": {"branch": "main"}, "verify": {}, "ignore": ""}}
        specs["Kustomization"] = {"path": "./root", "force": False}
        specs[kind] |= fields
        values = {each[0].lower() + each[1:]: {"spec": spec} for each, spec in specs.items()}
        return release(form, values)
    steps = [{"op": "add", "path": f"/spec/{key}", "value": value} for key, value in fields.items()]
    patch = {"target": {"kind": f"({kind}|Bucket)"}, "patch": yaml.safe_dump(steps)}
    if form == "merge patch":
        patch = {"patch": yaml.safe_dump({"kind": kind, "metadata": {"name": home}, "spec": fields})}
    other = {"target": {"kind": "Deployment"}, "patch": "[{op: add, path: /spec/template/x, value: 1}]"}
    sync = {"kind": source_kind, "url": url, "ref": "refs/heads/main", "path": "root"}
    spec = {"sync": sync, "kustomize": {"patches": [other, patch]}}
    if form == "flux-instance":
        return release(form, {"instance": spec})
    return manifest("fluxcd.controlplane.io/v1", "FluxInstance", "flux", {"namespace": home}, spec=spec)


def refused(cluster, url, *options):
    result = cluster.sync(url, "--path=root", "--prune", *options, status=1)
    assert codes(result) == ["signature"]
    assert "is not signed" in words(result)


def errors(repo):
    return [each for each in findings(repo, "root") if each.level == "error"]


@pytest.mark.parametrize("form", FORMS)
def test_the_verify_of_a_generated_source_holds(repo, cluster, sam, form):
    text = installer(form, cluster.name, repo.url, verify=verify())
    keys = secret("signers", {"namespace": cluster.name}, **sam.entries)
    repo.write({"root/flux.yaml": text, "root/c.yaml": config_map("first") + keys}).commit()
    assert [(each.code, each.file) for each in errors(repo)] == [("unverified", "root/flux.yaml")]
    refused(cluster, repo.url)
    refused(cluster, repo.url, "--no-follow")
    assert cluster.names() == []
    sam.commit(repo)
    cluster.sync(repo.url, "--path=root")
    repo.write({"root/flux.yaml": config_map("second")}).commit()
    refused(cluster, repo.url)
    assert cluster.names() == ["first"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("GitRepository", "include", [{"repository": {"name": "other"}}]),
        ("GitRepository", "suspend", True),
    ],
)
def test_check_sees_a_field_that_is_not_honoured(repo, form, kind, key, value):
    repo.write({"root/flux.yaml": installer(form, "flux-system", repo.url, kind, **{key: value})})
    (found,) = errors(repo)
    assert (found.code, found.file) == ("render-failed", "root/flux.yaml")
    assert found.message.endswith(f": spec.{key} of {kind}/flux-system/flux-system")


@pytest.mark.parametrize("form", FORMS)
def test_harmless_fields_pass(repo, form):
    fields = {"timeout": "1m", "decryption": {"provider": "sops"}, "prune": False, "path": "./root/"}
    text = installer(form, "flux-system", repo.url, "Kustomization", suspend=False, **fields)
    assert errors(repo.write({"root/flux.yaml": text})) == []


def test_another_path_fails_and_a_folder_is_no_signed_artifact(repo):
    text = installer("FluxInstance", "flux-system", repo.url, "Kustomization", path="other")
    assert "spec.path of" in errors(repo.write({"root/flux.yaml": text}))[0].message
    text = installer("FluxInstance", "a", "oci://127.0.0.1/a", *["OCIRepository"] * 2, verify=verify())
    found = findings(repo.write({"root/flux.yaml": text}), "root")
    assert any("SOURCE is not its artifact" in each.message for each in found)


def test_the_agent_follows_the_root_that_a_unit_below_it_generates(repo, cluster):
    post_build = {"substitute": {"x": "set"}}
    text = installer("flux-instance", "flux-system", repo.url, "Kustomization", postBuild=post_build)
    repo.write({"root/a.yaml": config_map("first") + kustomization("flux", "./flux")})
    repo.write({"flux/a.yaml": config_map("below")})
    first = repo.commit()
    with running_agent(cluster, repo, "--path=root", "--prune", "--git-poll-interval=1s") as agent:
        agent.synced(first)
        repo.write({"flux/flux.yaml": text, "root/b.yaml": config_map("second", v="${x}")})
        agent.synced(repo.commit())
        assert cluster.get("configmaps", "second")["data"] == {"v": "set"}
        agent.synced(repo.write({"flux/flux.yaml": text.replace("set", "other")}).commit())
        assert cluster.get("configmaps", "second")["data"] == {"v": "other"}
        repo.write(
            {
                "flux/flux.yaml": text,
                "root/root.yaml": kustomization("flux-system", "./root", postBuild=post_build),
            }
        )
        agent.synced(repo.commit())
    assert cluster.names() == ["below", "first", "second"]
    assert cluster.get("configmaps", "second")["data"] == {"v": "set"}


@pytest.mark.parametrize("user", ["Kustomization", "HelmRelease"])
def test_a_mirror_at_the_synced_commit_is_the_synced_repository(tmp_path, server, cluster, sam, user):
    repo, home = Repository(tmp_path / "origin/fleet"), cluster.name
    mirror = "fleet" if user == "HelmRelease" else "copy"

    def declare(name, **spec):
        text = git_repository("own", home, server.url(mirror), **spec) + secret("signers", **sam.entries)
        if user == "HelmRelease":
            text += helm.release(chart={"spec": {"chart": "./charts/app", "sourceRef": named("own")}})
        else:
            text += kustomization("app", "./charts/app/templates", namespace=home, sourceRef=named("own"))
        return repo.write({"root/a.yaml": text + config_map(name)} | helm.chart_of("app"))

    sam.commit(declare("first", verify=verify()))
    repo.git("clone", "--quiet", "--mirror", ".", str(tmp_path / mirror))
    cluster.sync(repo.url, "--path=root")
    sam.commit(declare("second", verify=verify()))  # the mirror lags from here on
    cluster.sync(repo.url, "--path=root")
    declare("unsigned").commit()
    refused(cluster, repo.url)
    assert cluster.names() == ["app", "first", "second"]


def test_a_bootstrap_that_only_the_cluster_has(repo, cluster, sam):
    definition = crd("source.toolkit.fluxcd.io").replace("widgets", "gitrepositories")
    definition = definition.replace("Widget", "GitRepository")
    keys = secret(cluster.name, {"namespace": "flux-system"}, **sam.entries)

    def apply(text):
        cluster.kubectl("-n", "flux-system", "apply", "--server-side", "-f-", stdin=text)

    def bootstrap(url):
        apply(git_repository("flux-system", "flux-system", url, verify=verify(secret=cluster.name)))

    apply(definition + namespace("flux-system") + keys)
    try:
        cluster.await_crd("gitrepositories.source.toolkit.fluxcd.io")
        bootstrap("http://127.0.0.1/another")
        repo.write({"root/a.yaml": config_map("first")}).commit()
        cluster.sync(repo.url, "--path=root")
        bootstrap(repo.url)
        repo.write({"root/b.yaml": config_map("second")}).commit()
        refused(cluster, repo.url)
        assert cluster.names() == ["first"]
        sam.commit(repo)
        cluster.sync(repo.url, "--path=root")
        assert cluster.names() == ["first", "second"]
    finally:
        cluster.kubectl("delete", "-f-", stdin=definition)


def test_check_names_each_release_and_places_its_warning(repo, server, vendor, sam):
    vendor.write(helm.chart_of("app") | {"plain/c.yaml": config_map("c")}).commit()
    chart = {"spec": {"chart": "./charts/app", "sourceRef": named("v")}}
    repo.write({f"root/{name}.yaml": helm.release(name, chart=chart) for name in "ab"})
    repo.write({"root/source.yaml": git_repository("v", "default", server.url("vendor"), verify=verify())})
    repo.write({"root/keys.yaml": secret("signers", **sam.entries)})
    found = findings(repo, "root", settings=ONLINE)
    assert [(each.code, each.file) for each in found] == [("unverified", f"root/{n}.yaml") for n in "ab"]
    repo.remove("root/keys.yaml", "root/a.yaml", "root/b.yaml")
    repo.write({"root/k.yaml": kustomization("k", "./plain", namespace="default", sourceRef=named("v"))})
    assert [each[:2] for each in places(findings(repo, "root", settings=ONLINE))] == [
        ("not-checked", "root/source.yaml")
    ]
