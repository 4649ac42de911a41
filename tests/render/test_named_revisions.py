"""A unit that names the synced repository gets the ref that it names, in every dialect."""

import pytest

from tests.support import argo, helm
from tests.support.cluster import codes
from tests.support.flux import FLUX_SYSTEM, kustomization
from tests.support.forker import forked
from tests.support.git_servers import https_server
from tests.support.manifests import config_map, manifest, secret
from tests.support.repository import Repository
from tests.support.tools import call

OWN = {"kind": "GitRepository", "name": "own", "namespace": "flux-system"}
_TEMPLATE = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata: {v: '{{ .Values.v }}'}\n"


def saying(word):
    return {
        "app/c.yaml": config_map("c", v=word),
        "app/kustomization.yaml": "resources: [c.yaml]\n",
        "chart/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
        "chart/values.yaml": f"v: {word}\n",
        "chart/templates/c.yaml": _TEMPLATE,
    }


def git_repository(url, ref=None, name="own", **spec):
    spec |= {"url": url, "ref": ref} if ref else {"url": url}
    return manifest("source.toolkit.fluxcd.io/v1", "GitRepository", name, FLUX_SYSTEM, spec=spec)


def flux(url, ref=None, **spec):
    return git_repository(url, ref, **spec) + kustomization("app", "./app", sourceRef=OWN)


def application(url, name, path="app", app="app", **spec):
    return argo.application(app, {"repoURL": url, "targetRevision": name, "path": path}, **spec)


def _flux_ref(name):
    return {"tag" if name.startswith("v") else "branch": name}


def _helm_release(url, name):
    chart = {"spec": {"chart": "./chart", "sourceRef": OWN}}
    return git_repository(url, _flux_ref(name)) + helm.release(chart=chart)


def _helm_operator_release(url, name):
    chart = {"git": url, "ref": name, "path": "chart"}
    return manifest("helm.fluxcd.io/v1", "HelmRelease", "app", spec={"chart": chart})


def _values_by_ref(url, name):
    chart = {"repoURL": url, "path": "chart", "helm": {"valueFiles": ["$values/chart/values.yaml"]}}
    return argo.application(sources=[chart, {"repoURL": url, "targetRevision": name, "ref": "values"}])


def _git_generator(url, name):
    generator = {"git": {"repoURL": url, "revision": name, "files": [{"path": "chart/values.yaml"}]}}
    source = {"repoURL": url, "path": "chart", "helm": {"parameters": [{"name": "v", "value": "{{v}}"}]}}
    return argo.application_set([generator], "app", source)


DIALECTS = {
    "kustomization": lambda url, name: {"root/a.yaml": flux(url, _flux_ref(name))},
    "helm-release": lambda url, name: {"root/a.yaml": _helm_release(url, name)},
    "helm-operator": lambda url, name: {"root/a.yaml": _helm_operator_release(url, name)},
    "application": lambda url, name: {"root/a.yaml": application(url, name)},
    "values-by-ref": lambda url, name: {"root/a.yaml": _values_by_ref(url, name)},
    "git-generator": lambda url, name: {"root/a.yaml": _git_generator(url, name)},
    "remote-base": lambda url, name: {"root/kustomization.yaml": f"resources: ['{url}//app?ref={name}']\n"},
}


@pytest.fixture
def server(tmp_path, tmp_path_factory):
    with https_server(tmp_path, tmp_path_factory.mktemp("server"), tls=False) as running:
        yield running


@pytest.fixture
def url(repo, server):
    """Each ref's files say its name. The default branch is main."""
    for tag in ("v1.0.0", "v1.1.0"):
        repo.write(saying(tag)).commit()
        repo.git("tag", "--annotate", "--message=Release", tag)
    repo.write(saying("production")).commit()
    repo.git("branch", "production")
    repo.write(saying("main")).commit()
    return server.url("repo")


@pytest.fixture
def clone(url, tmp_path):
    """On a feature branch, with changes that are not committed."""
    call("git", "clone", "--quiet", url, tmp_path / "clone")
    clone = Repository(tmp_path / "clone")
    clone.git("checkout", "--quiet", "-b", "feature")
    return clone.write(saying("work tree"))


def render(source, *options, status=0):
    source = getattr(source, "path", source)
    return forked("render", source, "--path=root", "--expand-charts", "-ojson", *options, status=status)


def read(source, *options):
    (found,) = [each for each in render(source, *options).json["items"] if each["kind"] == "ConfigMap"]
    return found["data"]["v"]


def in_cluster(cluster, url, name):
    return application(url, name, destination=argo.HERE | {"namespace": cluster.name})


@pytest.mark.parametrize("dialect", DIALECTS)
def test_only_the_tracked_branch_is_read_from_a_work_tree(clone, url, dialect):
    expected = {"v1.0.0": "v1.0.0", "production": "production", "main": "work tree"}
    assert {name: read(clone.write(DIALECTS[dialect](url, name))) for name in expected} == expected


@pytest.mark.parametrize("dialect", DIALECTS)
def test_main_is_not_the_branch_that_ref_names(repo, url, dialect):
    repo.git("checkout", "--quiet", "-b", "staging")
    repo.write(saying("staging") | DIALECTS[dialect](url, "main")).commit()
    repo.git("checkout", "--quiet", "main")
    assert read(url, "--ref=staging") == "main"


def test_every_way_to_name_a_revision(repo, clone, url):
    commit = repo.git("rev-parse", "v1.0.0^{commit}")
    for root, expected in (
        (flux(url, {"semver": "^1"}), "v1.1.0"),
        (flux(url, {"commit": commit, "branch": "main"}), "v1.0.0"),
        (flux(url, {"name": "refs/heads/production"}), "production"),
        (flux(url, {"name": "refs/heads/main"}), "work tree"),
        (application(url, commit[:10]), "v1.0.0"),
        (application(url, "1.0.*"), "v1.0.0"),
        (application(url, "refs/tags/v1.1.0"), "v1.1.0"),
        (application(url, "HEAD"), "work tree"),
        (application(url, ""), "work tree"),
    ):
        assert read(clone.write({"root/a.yaml": root})) == expected, root
    missing = render(clone.write({"root/a.yaml": application(url, "gone")}), status=1)
    assert "cannot fetch gone" in missing.err


def test_head_is_the_default_branch_and_a_pinned_commit_stands_for_it(repo, url):
    repo.git("checkout", "--quiet", "-b", "staging")
    commit = repo.write(saying("staging") | {"root/a.yaml": application(url, "HEAD")}).commit()
    repo.git("tag", "candidate")
    repo.git("checkout", "--quiet", "main")
    found = [read(url, f"--ref={ref}") for ref in ("staging", "candidate", commit)]
    assert found == ["main", "main", "staging"]


def test_a_git_repository_with_no_ref_means_master_if_there_is_one(repo, url):
    repo.write({"root/a.yaml": flux(url)}).commit()
    assert read(url) == "main"
    repo.git("branch", "master", "production")
    assert read(url) == "production"


@pytest.mark.parametrize("default", ["main", "trunk"])
def test_a_detached_checkout_of_one_commit_shows_its_work_tree(repo, url, tmp_path, default):
    repo.git("branch", "--move", "--force", default)
    checkout = Repository(tmp_path / "ci")
    checkout.git("init", "--quiet")
    checkout.git("remote", "add", "origin", url)
    checkout.git("fetch", "--quiet", "--depth=1", "origin", "HEAD")
    checkout.git("checkout", "--quiet", "--detach", "FETCH_HEAD")
    checkout.write(saying("work tree"))
    found = [
        read(checkout.write({"root/a.yaml": application(url, each)})) for each in (default, "production")
    ]
    assert found == ["work tree", "production"]


@pytest.mark.parametrize("dialect", ["flux", "argo", "remote-base"])
def test_the_bootstrap_says_which_branch_is_tracked(clone, url, dialect):
    for name, expected in (("production", "work tree"), ("main", "main")):
        bootstrap = git_repository(url, {"branch": "production"}, "flux-system")
        files = {"root/a.yaml": bootstrap + flux(url, {"branch": name})}
        if dialect == "argo":
            files = {"root/a.yaml": application(url, "production", "root", "root") + application(url, name)}
        elif dialect == "remote-base":
            resources = f"resources: [a.yaml, '{url}//app?ref={name}']\n"
            files = {"root/a.yaml": bootstrap, "root/kustomization.yaml": resources}
        assert read(clone.write(files)) == expected


def test_the_bootstrap_source_is_the_synced_revision_whatever_its_ref(clone, url):
    root = git_repository(url, {"tag": "v1.0.0"}, "flux-system") + kustomization("app", "./app")
    assert read(clone.write({"root/a.yaml": root})) == "work tree"


def test_the_branch_that_is_checked_out_is_tracked_if_the_path_names_it(clone, url):
    clone.git("checkout", "--quiet", "-B", "production")
    other = application(url, "main", app="other", destination=argo.HERE | {"namespace": "other"})
    clone.write({"root/a.yaml": application(url, "production") + other})
    found = [each["data"]["v"] for each in render(clone).json["items"] if each["kind"] == "ConfigMap"]
    assert found == ["work tree", "main"]


@pytest.mark.parametrize("dialect", ["flux", "argo"])
def test_a_unit_for_the_same_path_at_a_tag_does_not_take_its_place(repo, clone, url, dialect):
    repo.write({"root/old.yaml": config_map("at-the-tag")}).commit()
    repo.git("tag", "v2.0.0")
    root = application(url, "v2.0.0", "root")
    if dialect == "flux":
        root = git_repository(url, {"tag": "v2.0.0"}) + kustomization("root", "./root", sourceRef=OWN)
    items = render(clone.write({"root/a.yaml": root + config_map("on-disk")})).json["items"]
    assert {each["metadata"]["name"] for each in items} >= {"at-the-tag", "on-disk"}


def test_offline_reads_the_clones_own_copy_and_asks_no_server(clone, url, server):
    requests = []
    server.fault = requests.append
    for name in ("v1.0.0", "production"):
        assert read(clone.write({"root/a.yaml": application(url, name)}), "--offline") == name
    clone.write({"root/a.yaml": application(url, "v9")})
    assert "--offline" in render(clone, "--offline", status=1).err
    assert "not-checked" in forked("check", clone.path, "--path=root", "--offline").out
    assert read(clone, "--offline", f"--source={url}={clone.path}") == "work tree"
    assert requests == []


def test_only_a_preview_reads_an_old_copy_of_a_branch(clone, url, server, cluster):
    server.fault = lambda _: 503
    clone.write({"root/a.yaml": in_cluster(cluster, url, "production")})
    assert (read(clone), "the clone's own copy" in render(clone).err) == ("production", True)
    assert codes(cluster.sync(clone, "--path=root", status=1)) == ["unavailable"]
    assert codes(cluster.sync(clone, "--path=root", "--offline", status=1)) == ["source"]
    assert cluster.names() == []


def test_a_sync_does_not_guess_that_an_unknown_name_is_a_branch(clone, url, server, cluster):
    clone.git("tag", "--delete", "v1.0.0")
    server.fault = lambda _: 503
    clone.write(
        {"root/a.yaml": application(url, "v1.0.0", "root", "root") + in_cluster(cluster, url, "v1.0.0")}
    )
    assert set(codes(cluster.sync(clone, "--path=root", status=1))) == {"unavailable"}
    assert cluster.names() == []


def test_another_ref_is_fetched_with_the_operators_login_or_else_the_sources(repo, url, clone, tmp_path):
    with https_server(tmp_path, tmp_path, ("robot", "password"), tls=False) as private:
        address = private.url("repo", login=False)
        root = flux(address, {"branch": "production"}, secretRef={"name": "login"})
        repo.write({"root/a.yaml": root}).commit()
        assert read(private.url("repo")) == "production"
        clone.git("remote", "set-url", "origin", address)
        clone.git("update-ref", "-d", "refs/remotes/origin/production")
        login = secret("login", FLUX_SYSTEM, username="robot", password="password")
        assert read(clone.write({"root/a.yaml": root + login})) == "production"


def test_a_source_that_must_be_verified_and_names_no_keys_is_refused(clone, url):
    clone.write({"root/a.yaml": flux(url, {"tag": "v1.0.0"}, verify={"mode": "HEAD"})})
    assert "has no secretRef" in render(clone, status=1).err


def test_a_sync_takes_only_origin_for_the_clone(clone, url, server, tmp_path, cluster):
    Repository(tmp_path / "vendor").write(saying("vendor")).commit()
    clone.git("remote", "add", "upstream", server.url("vendor"))
    clone.write({"root/a.yaml": in_cluster(cluster, server.url("vendor"), "HEAD")})
    assert read(clone) == "work tree"
    cluster.sync(clone, "--path=root")
    assert cluster.get("configmaps", "c")["data"] == {"v": "vendor"}
    cluster.sync(clone.write({"root/a.yaml": in_cluster(cluster, url, "HEAD")}), "--path=root")
    assert cluster.get("configmaps", "c")["data"] == {"v": "work tree"}


def test_a_folder_stands_for_the_branch_that_the_cluster_was_synced_from(repo, clone, url, cluster):
    repo.git("checkout", "--quiet", "production")
    repo.write({"root/a.yaml": in_cluster(cluster, url, "production")}).commit()
    repo.git("checkout", "--quiet", "main")
    cluster.sync(url, "--ref=production", "--path=root")
    assert codes(cluster.sync(clone.write({"root/b.yaml": ""}), "--path=root", status=1)) == ["stale-clone"]
    clone.git("pull", "--quiet", "--no-rebase", "--no-edit", "origin", "production")
    for name, expected in (("production", "work tree"), ("main", "main"), ("production", "work tree")):
        cluster.sync(clone.write({"root/a.yaml": in_cluster(cluster, url, name)}), "--path=root")
        assert cluster.get("configmaps", "c")["data"] == {"v": expected}


@pytest.mark.parametrize(("name", "status"), [("main", 1), ("HEAD", 1), ("v1.0.0", 0)])
def test_diff_shows_a_change_only_to_units_that_follow_the_branch(repo, url, name, status):
    repo.write({"root/a.yaml": application(url, name)}).commit()
    repo.git("remote", "add", "origin", url)
    repo.git("checkout", "--quiet", "-b", "feature")
    repo.write(saying("proposed")).commit()
    repo.git("checkout", "--quiet", "main")
    repo.write(saying("proposed"))
    for source in ((repo.path,), (url, "--ref=feature")):
        result = forked("diff", *source, "--path=root", "--base=main", status=status)
        assert ("proposed" in result.out, result.err) == (bool(status), "")


def test_diff_shows_what_moving_a_pin_changes(clone, url):
    clone.write({"root/a.yaml": flux(url, {"tag": "v1.0.0"})}).commit()
    clone.write({"root/a.yaml": flux(url, {"branch": "production"})})
    shown = forked("diff", clone.path, "--path=root", "--base=HEAD", status=1).out
    assert "ConfigMap" in shown
    assert "work tree" not in shown


def test_a_name_of_both_a_tag_and_a_branch_is_refused_unless_it_says_which(repo, url, tmp_path):
    repo.git("tag", "live", "v1.0.0")
    repo.git("branch", "live", "production")
    refused = "'live' is both a tag and a branch"
    for source in (url, repo.path):
        assert refused in forked("render", source, "--ref=live", status=1).err
        assert refused in forked("diff", source, "--base=live~1", status=2).err
        for ref, expected in (("refs/tags/live", "v1.0.0"), ("refs/heads/live", "production")):
            assert expected in forked("render", source, f"--ref={ref}", "--path=app").out
    stranger = Repository(tmp_path / "stranger")
    call("git", "clone", "--quiet", url, tmp_path / "clone")
    for folder in (stranger, Repository(tmp_path / "clone")):
        for ref, expected in (({"tag": "live"}, "v1.0.0"), ({"branch": "live"}, "production")):
            assert read(folder.write({"root/a.yaml": flux(url, ref)})) == expected
        for dialect in ("application", "helm-operator", "git-generator", "remote-base"):
            assert refused in render(folder.write(DIALECTS[dialect](url, "live")), status=1).err
