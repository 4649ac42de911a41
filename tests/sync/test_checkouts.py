"""Which branch a checkout stands for, when it is written to a cluster."""

import pytest

from tests.render.test_named_revisions import OWN, git_repository, in_cluster, read, render, saying
from tests.support.cluster import codes
from tests.support.flux import kustomization
from tests.support.forker import forked
from tests.support.git_servers import https_server
from tests.support.repository import Repository
from tests.support.tools import call


@pytest.fixture
def server(tmp_path, tmp_path_factory):
    with https_server(tmp_path, tmp_path_factory.mktemp("server"), tls=False) as running:
        yield running


@pytest.fixture
def url(server):
    return server.url("repo")


def publish(repo, root):
    """Each branch's files say its name. production is behind main, and staging is ahead of it."""
    repo.write({"root/a.yaml": root} | saying("production")).commit()
    repo.git("branch", "production")
    repo.write(saying("main")).commit()
    repo.git("checkout", "--quiet", "-b", "staging")
    repo.write(saying("staging")).commit()
    repo.git("checkout", "--quiet", "main")


def checkout(url, tmp_path, branch, how="clone"):
    folder = Repository(tmp_path / f"{how}-{branch}")
    if how in ("clone", "detached"):
        call("git", "clone", "--quiet", url, folder.path)
        folder.git("checkout", "--quiet", branch if how == "clone" else f"origin/{branch}")
        return folder
    folder.git("init", "--quiet")
    folder.git("remote", "add", "origin", url)
    wanted = branch if how == "shallow" else call("git", "ls-remote", url, branch).decode().split()[0]
    if how == "attached":
        wanted = f"{wanted}:refs/remotes/origin/{branch}"
    folder.git("fetch", "--quiet", "--no-tags", "--depth=1", "origin", wanted)
    folder.git("checkout", "--quiet", *(("-B", branch) if how == "attached" else ()), "FETCH_HEAD")
    return folder


def synced(cluster, source, *options):
    cluster.sync(source, "--path=root", *options)
    return cluster.get("configmaps", "c")["data"]["v"]


def refusal(cluster, source, *options):
    (error,) = cluster.sync(source, "--path=root", *options, status=1).json["errors"]
    return f"{error['message']}: {error['hint']}"


@pytest.mark.parametrize("how", ["clone", "detached", "shallow", "commit", "attached"])
@pytest.mark.parametrize("branch", ["staging", "production"])
def test_a_checkout_of_another_branch_is_not_main(repo, url, tmp_path, cluster, how, branch):
    app = kustomization("app", "./app", sourceRef=OWN, targetNamespace=cluster.name)
    publish(repo, git_repository(url, {"branch": "main"}) + app)
    folder = checkout(url, tmp_path, branch, how)
    assert [synced(cluster, folder, *options) for options in ((), ("--ref=HEAD",))] == ["main", "main"]
    assert read(folder) == branch


def test_what_a_checkout_of_staging_gives_to_each_ref(repo, url, tmp_path, cluster, server):
    publish(repo, in_cluster(cluster, url, "main"))
    folder = checkout(url, tmp_path, "staging", "shallow")
    assert synced(cluster, folder, f"--ref={folder.git('rev-parse', 'HEAD')}") == "main"
    folder.write(saying("work tree")).commit()
    (warning,) = cluster.sync(folder, "--path=root").json["warnings"]
    assert "main is read from the server" in warning["message"]
    assert cluster.sync(folder, "--path=root", f"--source={url}={folder.path}").json["warnings"] == []
    assert cluster.get("configmaps", "c")["data"] == {"v": "work tree"}
    assert synced(cluster, folder) == "main"
    assert "work tree" in forked("diff", *cluster.sync_arguments(folder)[1:], "--path=root", status=1).out
    for name, expected in (("HEAD", "main"), ("staging", "work tree")):
        assert synced(cluster, folder.write({"root/a.yaml": in_cluster(cluster, url, name)})) == expected
    server.fault = lambda _: 503
    folder.write({"root/a.yaml": in_cluster(cluster, url, "main")})
    assert len(codes(cluster.sync(folder, "--path=root", status=1))) == 1


@pytest.mark.parametrize("how", ["detached", "shallow", "commit", "attached"])
def test_a_checkout_of_main_stays_main_when_the_server_moves_on(repo, url, tmp_path, cluster, how):
    publish(repo, in_cluster(cluster, url, "main"))
    folder = checkout(url, tmp_path, "main", how)
    repo.write(saying("later")).commit()
    assert synced(cluster, folder) == "main"
    folder.write(saying("not pushed")).commit()
    assert synced(cluster, folder) == "not pushed"


def test_a_checkout_of_a_named_branch_needs_no_server(repo, url, tmp_path, cluster, server):
    publish(repo, in_cluster(cluster, url, "main"))
    folder = checkout(url, tmp_path, "main", "shallow").write(saying("work tree"))
    server.fault = lambda _: 503
    assert synced(cluster, folder) == "work tree"


@pytest.mark.parametrize("how", ["attached", "shallow", "clone"])
def test_the_server_says_which_branch_is_the_default(repo, url, tmp_path, cluster, how):
    publish(repo, in_cluster(cluster, url, "HEAD"))
    folder = checkout(url, tmp_path, "main", how)
    repo.git("checkout", "--quiet", "-b", "develop")
    repo.write(saying("develop")).commit()
    repo.git("commit", "--quiet", "--allow-empty", "--message=More")
    assert synced(cluster, folder, "--ref=origin/main") == "develop"
    assert synced(cluster, folder) == "develop"
    if how != "clone":
        assert read(folder, "--ref=origin/main") == "develop"


def test_a_sync_does_not_guess_the_default_branch(repo, url, tmp_path, cluster, server):
    publish(repo, in_cluster(cluster, url, "HEAD"))
    folder = checkout(url, tmp_path, "main", "attached")
    server.fault = lambda _: 503
    for options in ((), ("--ref=main",), ("--offline",)):
        assert "git remote set-head origin" in refusal(cluster, folder, *options)
    assert read(folder, "--ref=main") == "main"
    folder.git("remote", "set-head", "origin", "main")
    assert synced(cluster, folder.write(saying("work tree"))) == "work tree"


@pytest.mark.parametrize("where", ["server", "clone"])
def test_a_recorded_branch_is_forgotten_once_it_is_deleted(repo, url, tmp_path, cluster, where):
    publish(repo, in_cluster(cluster, url, "main"))
    folder = checkout(url, tmp_path, "main")
    folder.git("checkout", "--quiet", "-b", "try")
    folder.write(saying("try")).commit()
    if where == "server":
        folder.git("push", "--quiet", repo.url, "try")
        folder.git("fetch", "--quiet")
    assert synced(cluster, folder, "--ref=try") == "main"
    folder.git("checkout", "--quiet", "-b", "feature", "main")
    (repo if where == "server" else folder).git("branch", "--quiet", "-D", "try")
    assert synced(cluster, folder.write(saying("work tree"))) == "work tree"
    repo.git("branch", "try")
    assert synced(cluster, folder.write(saying("again"))) == "again"


def test_a_checkout_of_main_is_not_the_recorded_branch(repo, url, tmp_path, cluster):
    publish(repo, in_cluster(cluster, url, "main"))
    assert synced(cluster, url, "--ref=production") == "main"
    assert synced(cluster, checkout(url, tmp_path, "main").write(saying("work tree"))) == "work tree"


@pytest.mark.parametrize("name", ["main", "staging"])
def test_a_checkout_without_tags_misses_no_name_with_two_meanings(repo, url, tmp_path, cluster, name):
    publish(repo, in_cluster(cluster, url, name))
    folder = checkout(url, tmp_path, name, "attached")
    repo.git("tag", name, "production")
    assert "both a tag and a branch" in refusal(cluster, folder)
    assert "both a tag and a branch" in render(folder, status=1).err
    call("git", "clone", "--quiet", "--no-tags", url, tmp_path / "whole")
    assert "both a tag and a branch" in render(tmp_path / "whole", status=1).err
