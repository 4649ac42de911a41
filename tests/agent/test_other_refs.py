"""The agent, with units that name other refs of its repository."""

import pytest

from tests.support import argo
from tests.support.agent import running_agent
from tests.support.git_servers import https_server
from tests.support.manifests import config_map
from tests.support.tools import call

ONLY_POLLING = ("--git-poll-interval=1s", "--sync-interval=1h")


def pinned(cluster, url, name):
    source = {"repoURL": url, "targetRevision": name}
    spec = {
        "destination": argo.HERE | {"namespace": cluster.name},
        "syncPolicy": {"automated": {"selfHeal": True}},
    }
    return {"root/a.yaml": argo.application("app", source, **spec)}


def version(cluster):
    found = cluster.get("configmaps", "c")
    return found and found["data"]["v"]


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [("live", "refs/tags/live", ""), ("live", "refs/heads/live", ""), ("1.*", "refs/tags/1.0.0", "1.1.0")],
)
def test_a_poll_sees_that_a_named_ref_has_moved(repo, cluster, name, before, after):
    first, second = (repo.write({"app/c.yaml": config_map("c", v=each)}).commit() for each in ("one", "two"))
    repo.git("update-ref", before, first)
    tip = repo.write({"app/c.yaml": config_map("c", v="main")} | pinned(cluster, repo.url, name)).commit()
    with running_agent(cluster, repo, "--path=root", *ONLY_POLLING) as agent:
        agent.synced(tip)
        assert version(cluster) == "one"
        repo.git("update-ref", f"refs/tags/{after}" if after else before, second)
        agent.until(lambda: version(cluster) == "two")


def test_other_refs_start_no_pass_and_an_outage_stops_no_repair(repo, cluster, tmp_path):
    with https_server(tmp_path, tmp_path, ("robot", "password"), tls=False) as server:
        repo.write({"app/c.yaml": config_map("c", v="one")}).commit()
        repo.git("tag", "live")
        tip = repo.write(pinned(cluster, server.url("repo", login=False), "live")).commit()
        with running_agent(cluster, server.url("repo"), "--path=root", *ONLY_POLLING) as agent:
            last_pass, requests = agent.synced(tip)["lastPass"], []
            repo.git("branch", "unrelated")
            server.fault = requests.append
            agent.until(lambda: len(requests) > 12)
            assert agent.status()["lastPass"] == last_pass
            cluster.patch("configmaps", "c", {"data": {"v": "drifted"}})
            server.fault = lambda _: 503
            agent.until(lambda: version(cluster) == "one")


def test_a_named_ref_must_be_signed_too(repo, cluster, tmp_path):
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key")
    (tmp_path / "allowed").write_text(f"*@example.invalid {(tmp_path / 'key.pub').read_text()}")
    unsigned = repo.write({"app/c.yaml": config_map("c", v="unsigned")}).commit()
    repo.git("branch", "live")
    for setting in (("gpg.format", "ssh"), ("user.signingKey", tmp_path / "key"), ("commit.gpgSign", "true")):
        repo.git("config", *setting)
    repo.write({"app/c.yaml": config_map("c", v="signed")} | pinned(cluster, repo.url, "live")).commit()
    options = ("--git-verify-signatures-mode=head", f"--allowed-signers={tmp_path / 'allowed'}")
    with running_agent(cluster, repo, "--path=root", *options, *ONLY_POLLING) as agent:
        agent.until(lambda: unsigned[:12] in str(agent.status()["errors"]))
        assert version(cluster) is None
        repo.git("branch", "--force", "live")
        agent.until(lambda: version(cluster) == "signed")


def test_git_branch_means_the_branch(repo, cluster):
    repo.write({"c.yaml": config_map("c", v="tag")}).commit()
    repo.git("tag", "main")
    repo.write({"c.yaml": config_map("c", v="branch")}).commit()
    flags = (f"--git-url={repo.url}", "--git-branch=main", "--git-readonly", f"--namespace={cluster.name}")
    with running_agent(cluster, None, *flags) as agent:
        assert agent.until(lambda: version(cluster)) == "branch"
