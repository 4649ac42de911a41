import json

from tests.support.agent import running_agent
from tests.support.command import keyhaul
from tests.support.images import image_registry, writable_origin


def deployment(image):
    labels = {"app": "web"}
    annotations = {"fluxcd.io/automated": "true", "fluxcd.io/tag.app": "glob:main-*"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": image}]}}
    body = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "annotations": annotations},
    }
    return json.dumps(body | {"spec": {"selector": {"matchLabels": labels}, "template": pod}})


def test_a_pushed_tag_becomes_one_commit_and_goes_live(cluster, repo, tmp_path):
    with image_registry(tmp_path) as registry, writable_origin(tmp_path) as origin:
        name = registry.name("team/web")
        registry.push("team/web", "main-b")
        registry.push("team/web", "main-c", created="2025-01-01T00:00:00Z")
        registry.push("team/web", "dev-z", created="2026-03-01T00:00:00Z")
        first = origin.publish(repo.write({"web.json": deployment(f"{name}:main-b")}))
        flags = (f"--git-url={origin.url}", "--git-branch=main", f"--k8s-default-namespace={cluster.name}")
        more = ("--automation-interval=1s", "--git-ci-skip", f"--registry-insecure-host={registry.host}")

        def live():
            return cluster.get("deployments", "web")["spec"]["template"]["spec"]["containers"][0]["image"]

        with running_agent(cluster, None, *flags, *more, env=origin.env) as agent:
            agent.synced(first)
            registry.push("team/web", "main-a", created="2026-02-01T00:00:00Z")
            agent.until(lambda: live() == f"{name}:main-a")
        (commit,) = origin.commits_since(first)
        assert origin.read("web.json").decode() == deployment(f"{name}:main-a")
        told = origin.git("log", "-1", "--format=%an <%ae>%n%B", commit)
        assert told == f"Weave Flux <support@weave.works>\nAuto-release {name}:main-a\n\n[ci skip]"


def test_the_command_lists_them_and_writes_only_when_told_of_fluxd(repo, tmp_path):
    with image_registry(tmp_path) as registry:
        name = registry.name("web")
        registry.push("web", "main-1")
        registry.push("web", "main-2", created="2026-02-01T00:00:00Z")
        file = repo.write({"web.json": deployment(f"{name}:main-1")}).path / "web.json"
        listed = keyhaul("images", repo.path, "--write").out
        assert all(word in listed for word in ("main-1", "main-2", "--fluxd"))
        assert file.read_text() == deployment(f"{name}:main-1")
        keyhaul("images", repo.path, "--write", "--fluxd")
        assert file.read_text() == deployment(f"{name}:main-2")
