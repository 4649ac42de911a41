"""When the agent scans and pushes, and when it must not."""

import pytest

from tests.support.agent import brisk_agent
from tests.support.flux_images import image_automation, image_policy, image_repository, marker
from tests.support.images import image_registry, writable_origin
from tests.support.inbox import alert, hook_path, provider, receiver, running_inbox
from tests.support.manifests import config_map, secret

APP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: app}\ndata:\n  tag: 1.0.0 %s\n"
SCAN, PUSH = {"kind": "ImageRepository", "name": "web"}, {"kind": "ImageUpdateAutomation", "name": "all"}


@pytest.fixture
def servers(cluster, repo, tmp_path):
    """Nothing is due for an hour."""
    with image_registry(tmp_path) as registry, writable_origin(tmp_path) as origin:
        registry.push("web", "1.0.0")
        own = {"namespace": cluster.name}
        source = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
        objects = image_repository("web", registry.name("web"), insecure=True, **own) + image_policy(
            "web", **own
        )
        objects += image_automation(source=source, **own)
        repo.write({"root/images.yaml": objects, "root/app.yaml": APP % marker("web:tag", cluster.name)})
        yield registry, origin


def tag(cluster):
    return (cluster.get("configmaps", "app") or {}).get("data", {}).get("tag")


def failures(agent):
    return [each for each in agent.lines if each["event"] == "image automation failed"]


def test_a_receiver_starts_a_scan_and_a_refused_push_is_told_once(cluster, repo, servers):
    registry, origin = servers
    path = hook_path("t", "push", cluster.name)
    with running_inbox() as inbox:
        hooks = secret("hook", token="t") + receiver("push", "generic", SCAN, PUSH)
        hooks += provider("chat", address=inbox.url + "/chat")
        hooks += alert("chat", {"kind": "ImageUpdateAutomation", "name": "*"})
        first = origin.publish(repo.write({"root/hooks.yaml": hooks}))
        origin.allow_pushes(False)
        with brisk_agent(cluster, origin, "--path=root", "--git-poll-interval=1s", env=origin.env) as agent:
            agent.synced(first)
            registry.push("web", "1.1.0")
            agent.until(lambda: agent.post(path, b"{}", {})[0] == 200)
            agent.until(lambda: [each["code"] for each in agent.status()["warnings"]] == ["push-refused"])
            assert "keyhaul_image_errors 1.0" in agent.get("/metrics")[1]

            second = origin.publish(repo.write({"root/more.yaml": config_map("more")}))
            agent.synced(second)
            origin.allow_pushes(True)
            agent.post(path, b"{}", {})
            agent.until(lambda: tag(cluster) == "1.1.0" and not agent.status()["warnings"])
            registry.push("web", "1.2.0")
            agent.post(path, b"{}", {})
            agent.until(lambda: tag(cluster) == "1.2.0" and len(inbox.at("/chat")) == 3)

    (failure,) = failures(agent)
    assert "write" in failure["hint"]
    assert [each["severity"] for each in inbox.at("/chat")] == ["error", "info", "info"]
    assert len(origin.commits_since(second)) == 2


def test_a_commit_that_suspends_the_automation_is_heeded_before_it_is_polled(cluster, repo, servers):
    registry, origin = servers
    hooks = secret("hook", token="t") + receiver("push", "generic", SCAN, PUSH)
    first = origin.publish(repo.write({"root/hooks.yaml": hooks}))
    with brisk_agent(cluster, origin, "--path=root", "--git-poll-interval=1h", env=origin.env) as agent:
        agent.synced(first)
        objects = (
            (repo.path / "root/images.yaml")
            .read_text()
            .replace("  sourceRef:", "  suspend: true\n  sourceRef:")
        )
        second = origin.publish(repo.write({"root/images.yaml": objects}))
        registry.push("web", "1.1.0")
        agent.until(lambda: agent.post(hook_path("t", "push", cluster.name), b"{}", {})[0] == 200)
        agent.synced(second)
    assert origin.commits_since(second) == []


def test_a_readonly_agent_says_what_it_would_push(cluster, repo, servers):
    registry, origin = servers
    registry.push("web", "1.1.0")
    first = origin.publish(repo)
    with brisk_agent(cluster, origin, "--path=root", "--git-readonly", env=origin.env) as agent:
        assert "--git-readonly forbids" in str(agent.until(lambda: failures(agent)))
        agent.synced(first)
    assert (origin.commits_since(first), tag(cluster)) == ([], "1.0.0")
