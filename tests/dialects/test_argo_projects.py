"""AppProjects in a render: their rules, who may declare one, and whose Secrets count."""

import asyncio
import base64

import pytest
import yaml

from keyhaul.dialects.argo import application as reader
from keyhaul.model import ObjectId
from keyhaul.source.open import open_source
from tests.support.argo import (
    HERE,
    URL,
    app_project,
    application,
    application_set,
    argo_secret,
    argo_settings,
    follow_root,
    names_of,
    unit_of,
    warnings_of,
)
from tests.support.check import findings
from tests.support.manifests import annotated, config_map, crd, manifest, namespace, widget
from tests.support.pgp import gnupg_home
from tests.support.renderer import rendering, unit_named
from tests.support.trees import folders, kustomization

ROLE = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "admin", rules=[])
ANY = [{"group": "*", "kind": "*"}]
ANYWHERE = [{"server": "*", "namespace": "*"}]
WIDE = {"destinations": ANYWHERE, "clusterResourceWhitelist": ANY}
AT_HOME = {**HERE, "namespace": "argocd"}
BROKEN = "kind: [\n"


def app(name="app", project="team", metadata=None, url=URL, **spec):
    return application(name, {"path": name, "repoURL": url}, metadata, project=project, **spec)


def refusal(result, name="app"):
    """Empty if the Application is let through."""
    unit = unit_of(result, name)
    assert bool(unit.errors) != bool(unit.manifests)
    return "\n".join(line for error in unit.errors for line in (str(error), *error.details))


def judge(repo, root, objects=None, **others):
    return refusal(follow_root(repo.write(folders(app=objects or config_map("a"), **others)), root))


def holds(said, expected):
    return expected in said and bool(said) == bool(expected)


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["https://git.invalid/team/*"], ""),
        (["HTTPS://git.invalid/Team/cluster"], ""),
        (["https://git.invalid/**"], ""),
        (["!https://git.invalid/other/*"], ""),
        ([], "sourceRepos does not list it"),
        (["https://git.invalid/*"], "sourceRepos does not list it"),
        (["https://git.invalid/team/**/cluster"], "sourceRepos does not list it"),
        (["*", "!https://git.invalid/team/cluster.git"], "sourceRepos denies it"),
    ],
)
def test_source_repositories(repo, patterns, expected):
    assert holds(judge(repo, app_project(sourceRepos=patterns) + app()), expected)


@pytest.mark.parametrize(
    "url", ["git@a.invalid:x/y.git", "ssh://git@a.invalid/x/y", "git@a.invalid:x/y.git/"]
)
def test_a_denial_holds_for_a_ref_source_in_each_spelling(repo, url):
    sources = [{"repoURL": URL, "path": "app"}, {"repoURL": url, "ref": "values"}]
    root = app_project(sourceRepos=["*", "!git@a.invalid:x/y"]) + application(project="team", sources=sources)
    assert "spec.sources[1].repoURL: the project team does not permit the repository" in judge(repo, root)


@pytest.mark.parametrize(
    ("destinations", "expected"),
    [
        ([{"name": "in-cluster", "namespace": "sh*"}], ""),
        ([{"server": HERE["server"], "namespace": "{shop,bank}"}], ""),
        ([{"server": "*", "namespace": "!kube-*"}], ""),
        ([{"server": "https://other.invalid", "namespace": "*"}], "does not list the namespace shop"),
        ([*ANYWHERE, {"server": "*", "namespace": "!shop"}], "denies the namespace shop"),
        ([*ANYWHERE, {"server": "!" + HERE["server"], "namespace": "*"}], "denies the namespace shop"),
        ([*ANYWHERE, {"name": "!in-cluster", "namespace": "*"}], "denies the namespace shop"),
    ],
)
def test_destinations(repo, destinations, expected):
    respelled = {**HERE, "server": HERE["server"] + ":443"}
    assert holds(judge(repo, app_project(destinations=destinations) + app(destination=respelled)), expected)


@pytest.mark.parametrize(
    ("spec", "objects", "expected"),
    [
        ({}, ROLE, "ClusterRole/admin in app/all.yaml:2: clusterResourceWhitelist does not list it"),
        (WIDE, ROLE, ""),
        (WIDE | {"clusterResourceBlacklist": [{"group": "rbac.*", "kind": "*"}]}, ROLE, "Blacklist lists it"),
        (
            {"clusterResourceWhitelist": [{"group": "", "kind": "Namespace", "name": "a-*"}]},
            namespace("a-1"),
            "",
        ),
        (
            {"clusterResourceWhitelist": [{"group": "", "kind": "Namespace", "name": "a-*"}]},
            namespace("b-1"),
            "Namespace/b-1",
        ),
        ({"namespaceResourceWhitelist": [{"group": "", "kind": "ConfigMap"}]}, config_map("a"), ""),
        ({"namespaceResourceWhitelist": []}, config_map("a"), "namespaceResourceWhitelist does not list it"),
        ({"namespaceResourceBlacklist": ANY}, config_map("a"), "namespaceResourceBlacklist lists it"),
        ({}, config_map("a", {"namespace": "bank"}), "ConfigMap/bank/a"),
        (
            {},
            config_map("a", {"namespace": "bank", **annotated("argocd.argoproj.io/hook", "PreSync")}),
            "bank",
        ),
        ({}, config_map("a", {"namespace": "bank", **annotated("helm.sh/hook", "test")}), ""),
        ({}, ROLE.replace("name: admin", "name: admin\n  namespace: shop"), "clusterResourceWhitelist"),
    ],
)
def test_kinds_and_the_namespace_of_each_object(repo, spec, objects, expected):
    assert holds(judge(repo, app_project(**spec) + app(), objects), expected)


@pytest.mark.parametrize(("scope", "expected"), [("Namespaced", ""), ("Cluster", "clusterResourceWhitelist")])
def test_a_crd_anywhere_in_the_tree_gives_the_scope(repo, scope, expected):
    root = app_project() + app() + app("crds", "default")
    assert holds(judge(repo, root, widget("a.invalid"), crds=crd("a.invalid", scope)), expected)


@pytest.mark.parametrize(("spec", "expected"), [(WIDE, ""), ({}, "Namespace/shop, which CreateNamespace")])
def test_a_namespace_is_labelled_only_with_leave(repo, spec, expected):
    sync = {"syncOptions": ["CreateNamespace=true"], "managedNamespaceMetadata": {"labels": {"a": "b"}}}
    assert holds(judge(repo, app_project(**spec) + app(syncPolicy=sync)), expected)


@pytest.mark.parametrize(
    ("patterns", "enabled", "expected"),
    [
        (["sh*"], "", ""),
        (["/^((?!bank).)*$/"], "bank, shop", ""),
        (["/^((?!shop).)*$/"], "", "sourceNamespaces does not list it"),
        ([], "", "sourceNamespaces does not list it"),
        (["*"], "bank", "application.namespaces"),
    ],
)
def test_an_application_outside_argo_cds_namespace(repo, patterns, enabled, expected):
    root = app_project(sourceNamespaces=patterns) + app(metadata={"namespace": "shop"})
    root += argo_settings({"application.namespaces": enabled}, "argocd-cmd-params-cm")
    assert holds(judge(repo, root), expected)


@pytest.mark.parametrize(("owner", "expected"), [("team", ""), ("other", "permitOnlyProjectScopedClusters")])
def test_project_scoped_clusters(repo, owner, expected):
    root = app_project(permitOnlyProjectScopedClusters=True) + app()
    root += argo_secret("home", "cluster", name="home", server=HERE["server"], project=owner)
    assert holds(judge(repo, root), expected)


def test_a_projects_own_secrets_permit_their_repository_and_cluster(repo):
    root = app_project(sourceRepos=[], destinations=[]) + app(
        destination={"name": "home", "namespace": "shop"}
    )
    root += argo_secret("git", "repository", url=URL, project="team")
    cluster = {"name": "home", "server": HERE["server"], "namespaces": "shop"}
    assert judge(repo, root + argo_secret("home", "cluster", **cluster, project="team")) == ""
    said = judge(repo, root + argo_secret("home", "cluster", **cluster, project="other"))
    assert "Secret/argocd/home is passed over: it belongs to another project" in said


@pytest.mark.parametrize(("tier", "expected"), [("free", ""), ("locked", "namespaceResourceBlacklist")])
def test_a_global_project_from_settings_that_another_application_declares(repo, tier, expected):
    selector = {"matchExpressions": [{"key": "tier", "operator": "In", "values": ["locked"]}]}
    settings = argo_settings(
        {"globalProjects": yaml.dump([{"projectName": "all", "labelSelector": selector}])}
    )
    root = app_project(metadata={"labels": {"tier": tier}}) + app() + app("argo", "default")
    argo = settings + app_project("all", namespaceResourceBlacklist=ANY)
    assert holds(judge(repo, root, argo=argo), expected)


@pytest.mark.parametrize(
    ("settings", "account", "expected"),
    [
        (None, "deployer", ("shop", "deployer")),
        ({"enabled": "true"}, "ci:deployer", ("ci", "deployer")),
        ({}, "deployer", ("argocd", "")),
        ({"enabled": "true", "enforced": "false"}, None, ("argocd", "")),
        ({"enabled": "true"}, None, None),
    ],
)
def test_when_a_destinations_account_is_used(repo, settings, account, expected):
    accounts = [
        {"server": "*", "namespace": "shop" if account else "x", "defaultServiceAccount": account or "x"}
    ]
    root = app_project(destinationServiceAccounts=accounts) + app()
    if settings is not None:
        root += argo_settings(
            {f"application.sync.impersonation.{key}": each for key, each in settings.items()}
        )
    result = follow_root(repo.write(folders(app=config_map("a"))), root)
    assert holds(refusal(result), "" if expected else "destinationServiceAccounts")
    assert expected in (None, (unit_of(result).account_namespace, unit_of(result).policy.service_account))


@pytest.mark.parametrize("name", ["team", "default"])
def test_a_project_that_is_declared_deep_in_the_tree_holds_and_nothing_is_built_twice(
    repo, monkeypatch, name
):
    built, render = [], reader.render_source
    monkeypatch.setattr(reader, "render_source", lambda *given: built.append(given[1]) or render(*given))
    root = app(project=name) + app("fine", name) + app("one", "infra")
    repo.write(folders(app=ROLE, fine=config_map("a"), one=app("two", "infra"), two=app_project(name)))
    result = follow_root(repo, root)
    assert (f"the project {name} does not permit" in refusal(result), refusal(result, "fine")) == (True, "")
    assert sorted(each.manifest.id.name for each in built) == ["app", "fine", "one", "two"]
    assert unit_of(result, "two").manifests[0].unsent
    assert "enforced" not in warnings_of(result)


@pytest.mark.parametrize(
    ("spec", "expected"), [(WIDE, ""), ({"destinations": ANYWHERE}, "ClusterRole/admin")]
)
def test_an_application_is_held_to_the_project_that_it_declares(repo, spec, expected):
    assert holds(judge(repo, app(), app_project(**spec) + ROLE), expected)


@pytest.mark.parametrize(
    "escape",
    [
        app_project("default", **WIDE),
        app("child", "default"),
        app("child", "default", {"namespace": "shop"}),
        app("child", "mine", {"namespace": "shop"}) + app_project("mine", {"namespace": "shop"}, **WIDE),
        argo_settings({}, namespace="shop")
        + app_project(metadata={"namespace": "shop"}, **WIDE)
        + app("child", metadata={"namespace": "shop"}),
        kustomization("flux"),
    ],
)
def test_a_team_does_not_get_out_of_its_project(repo, escape):
    repo.write(folders(app=escape, sibling=ROLE, child=ROLE, flux=app("child", "default")))
    repo.write(folders(one=app("two", "default"), two=app_project()))
    repo.write(folders(top=app() + app("sibling") + app("one", "default")))
    result = follow_root(repo, app("top", "default"))
    assert "clusterResourceWhitelist" in refusal(result, "sibling")
    assert [each.id for each in result.manifests if each.id.kind == "ClusterRole"] == []


def test_a_project_with_leave_declares_applications_and_other_projects(repo):
    root = app_project("infra", destinations=[AT_HOME]) + app("infra", "infra", destination=AT_HOME)
    result = follow_root(repo.write(folders(infra=app_project(**WIDE) + app(), app=ROLE)), root)
    assert (names_of(result), warnings_of(result)) == (["admin"], "")


def test_generated_applications_are_held_too(repo):
    generated = application_set([{"list": {"elements": [{}]}}], "app")
    assert "the project default does not permit" in judge(repo, app_project("default") + generated, ROLE)


def test_a_project_that_is_nowhere_restricts_nothing_and_earns_one_warning(repo):
    root = app() + app("two") + app("three", "default") + app_project(metadata={"namespace": "bank"})
    result = follow_root(repo.write(folders(app=ROLE, two=config_map("a"), three=config_map("b"))), root)
    assert names_of(result) == ["admin"]
    assert ["the project team restricts nothing" in str(each) for each in result.warnings] == [True]


@pytest.mark.parametrize("name", ["team", "default"])
def test_the_gate_stays_shut_while_the_unit_that_may_declare_it_is_broken(repo, name):
    repo.write({"projects/broken.yaml": BROKEN})
    said = judge(repo, app(project=name) + app("projects", "infra"), projects=app_project(name))
    assert f"Application/argocd/projects has no build, and may declare AppProject/argocd/{name}" in said


def test_other_broken_units_stop_nobody(repo):
    root = app_project() + app("known") + app(project="default") + app("typo", "default")
    repo.write(folders(app=config_map("a"), known=config_map("b"), typo=BROKEN))
    result = follow_root(repo, root)
    assert [each.id.name for each in result.units if each.errors] == ["typo"]


def test_a_project_from_a_refused_unit_permits_nothing(repo):
    root = app() + app("projects", "infra", destination=AT_HOME) + app("infra", "default")
    said = judge(repo, root, projects=app_project() + ROLE, infra=app_project("infra", destinations=ANYWHERE))
    assert "Application/argocd/projects has no build" in said


def test_a_project_that_cannot_be_read_fails_its_applications(repo):
    assert "what the project team permits is not known" in judge(
        repo, app_project(destinations="all") + app()
    )


@pytest.mark.parametrize("settings", ["", argo_settings({}, namespace="gitops")])
def test_argo_cd_in_another_namespace(repo, settings):
    there = {"namespace": "gitops"}
    root = settings + app(metadata=there) + app("projects", "default", there)
    assert "does not permit" in judge(repo, root, ROLE, projects=app_project(metadata=there))


def test_check_shows_what_will_stop(repo):
    follow_root(repo.write(folders(app=ROLE)), app_project() + app())
    assert any("the project team does not permit" in each.message for each in findings(repo, "root"))


def login(name, secret_type, web, **more):
    return argo_secret(name, secret_type, url=web.url, username=name, password="word", **more)


def chart_app(web):
    return application(project="team", sources=[{"repoURL": web.url, "chart": "app"}])


def users_of(web):
    return {base64.b64decode(each[6:]).decode().partition(":")[0] for each in web.authorizations if each}


@pytest.mark.parametrize("secret_type", ["repository", "repo-creds"])
def test_a_secret_counts_only_in_argo_cds_namespace_and_for_its_project(repo, web, secret_type):
    web.login = "Basic none"
    root = chart_app(web) + login("theirs", secret_type, web, project="other")
    root += login("stray", secret_type, web, namespace="shop")
    said = judge(repo, root)
    assert users_of(web) == set()
    assert "Secret/argocd/theirs is passed over: it belongs to another project" in said
    assert "Secret/shop/stray is passed over: it is not in Argo CD's namespace, argocd" in said
    root += login("shared", secret_type, web)
    judge(repo, root)
    assert users_of(web) == {"shared"}
    web.authorizations.clear()
    judge(repo, root + login("own", secret_type, web, project="team"))
    assert users_of(web) == {"own"}


def test_nothing_is_fetched_before_a_late_project_has_had_its_say(repo, web):
    root = chart_app(web) + login("shared", "repository", web) + app("one", "default")
    said = judge(repo, root, one=app("two", "default"), two=app_project(sourceRepos=[URL]))
    assert ("sourceRepos does not list it" in said, web.asked) == (True, [])


@pytest.fixture
def signers(monkeypatch):
    with gnupg_home() as home:
        monkeypatch.setenv("GNUPGHOME", str(home.path))
        keys = {}
        for name in ("ann", "bob"):
            home.gpg("--quick-generate-key", f"{name}@example.invalid", "ed25519", "sign", "never")
            listing = home.gpg("--with-colons", "--list-keys", name).decode()
            keys[name] = listing.partition("fpr:")[2].lstrip(":")[:40]
        exported = {key[-16:]: home.gpg("--armor", "--export", key).decode() for key in keys.values()}
        yield keys, argo_settings(exported, "argocd-gpg-keys-cm")


@pytest.mark.parametrize("mode", ["signatureKeys", "head", "strict"])
def test_signatures(repo, signers, mode):
    keys, known = signers
    policy = {"repos": [{"url": "*"}], "gpg": {"mode": mode, "keys": [keys["ann"]]}}
    demand = {"sourceIntegrity": {"git": {"policies": [policy]}}}
    if mode == "signatureKeys":
        demand = {mode: [{"keyID": keys["ann"][-16:]}]}

    async def scenario():
        async with rendering(repo) as renders:

            async def after(signer, root):
                renders.commit(folders(root=root + app(url=repo.url), app=config_map("a")))
                if signer:
                    repo.git(
                        "commit", "--quiet", "--amend", "--allow-empty", "--no-edit", f"-S{keys[signer]}"
                    )
                    renders.snapshot = open_source(repo.url, "main")
                return refusal(await renders.settled())

            root = app_project(**demand) + known
            assert holds(await after("ann", root), "")
            assert "is not signed" in await after(None, root)
            assert "not among those allowed" in await after("bob", root)
            assert bool(await after("ann", root)) is (mode == "strict")
            assert "no key is in" in await after("ann", app_project(**demand))

    asyncio.run(scenario())


def test_the_agent_follows_a_project_through_changes_and_breakage(repo):
    async def scenario():
        async with rendering(repo) as renders:

            async def after(**changed):
                return refusal(await renders.settled(folders(**changed)))

            root = app(url=repo.url) + app("projects", "default", url=repo.url)
            assert await after(root=root, app=ROLE, projects=app_project(**WIDE)) == ""
            assert "clusterResourceWhitelist" in await after(projects=app_project())
            assert "clusterResourceWhitelist" in await after(projects=BROKEN)
            assert await after(app=config_map("a")) == ""
            assert await after(app=ROLE, projects=config_map("b")) == ""
            live = ObjectId("argoproj.io", "AppProject", "argocd", "team")
            renders.cluster.objects[live] = yaml.safe_load(app_project())
            assert "clusterResourceWhitelist" in await after()

    asyncio.run(scenario())


def test_the_agent_lets_a_commit_mend_a_project_that_refused_its_own_declarer(repo):
    async def scenario():
        async with rendering(repo) as renders:
            narrow = folders(root=app(url=repo.url), app=app_project(destinations=ANYWHERE) + ROLE)
            assert "clusterResourceWhitelist" in refusal(await renders.settled(narrow))
            assert "clusterResourceWhitelist" in refusal(await renders.settled())
            assert refusal(await renders.settled(folders(app=app_project(**WIDE) + ROLE))) == ""

    asyncio.run(scenario())


def test_the_agent_does_not_keep_the_children_of_a_build_that_was_refused(repo):
    async def scenario():
        async with rendering(repo) as renders:
            root = app(url=repo.url) + app("projects", "default", url=repo.url)
            child = app("child", "default", url=repo.url)
            for change in (
                folders(root=root, app=child, child=ROLE, projects=app_project()),
                folders(app=BROKEN),
            ):
                result = await renders.settled(change)
                assert unit_named(result, "app").errors
                assert [each.id for each in result.manifests if each.id.kind == "ClusterRole"] == []

    asyncio.run(scenario())
