"""From a registry to Git to the cluster, by Argo CD Image Updater's annotations."""

from tests.images.test_argo import CHART, OVERRIDE, config, marks
from tests.support.agent import running_agent
from tests.support.argo import application
from tests.support.images import image_registry, writable_origin
from tests.support.manifests import manifest


def test_a_pushed_tag_becomes_one_commit_and_goes_live(cluster, repo, tmp_path):
    with image_registry(tmp_path) as registry, writable_origin(tmp_path) as origin:
        name, labels = registry.name("shop/web"), {"app": "web"}
        registry.push("shop/web", "1.0.0", "2.0.0")
        containers = [{"name": "web", "image": "{{ .Values.image.name }}:{{ .Values.image.tag }}"}]
        pod = {"metadata": {"labels": labels}, "spec": {"containers": containers}}
        spec = {"selector": {"matchLabels": labels}, "template": pod}
        root = application(
            source={"repoURL": origin.public_url},
            metadata=marks(images=f"web={name}:1.x") | {"namespace": cluster.name},
            destination={"name": "in-cluster", "namespace": cluster.name},
            syncPolicy={"automated": {}},
        )
        conf = f"registries: [{{prefix: '{registry.host}', api_url: 'http://{registry.host}'}}]"
        settings = config(**{"interval": "1s", "git.user": "Bot", "registries.conf": conf})
        files = {
            "root/root.yaml": root + settings.replace("namespace: argocd", f"namespace: {cluster.name}"),
            "app/Chart.yaml": CHART["app/Chart.yaml"],
            "app/values.yaml": f"image: {{name: '{name}', tag: 1.0.0}}\n",
            "app/templates/web.yaml": manifest("apps/v1", "Deployment", "web", spec=spec),
        }
        first = origin.publish(repo.write(files))

        def live():
            found = cluster.get("deployments", "web")
            return found and found["spec"]["template"]["spec"]["containers"][0]["image"]

        with running_agent(cluster, origin, "--path=root", env=origin.env) as agent:
            agent.until(lambda: live() == f"{name}:1.0.0")
            registry.push("shop/web", "1.1.0")
            agent.until(lambda: live() == f"{name}:1.1.0")
        (commit,) = origin.commits_since(first)
        assert origin.git("diff", "--name-only", first, commit) == OVERRIDE
        assert origin.git("log", "-1", "--format=%an%n%B", commit) == (
            "Bot\nbuild: automatic update of app\n\nupdates image shop/web tag '1.0.0' to '1.1.0'"
        )
