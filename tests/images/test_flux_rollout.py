"""From a tag in a real registry, by one commit on a real Git server, to the image in a real cluster."""

import yaml

from tests.support.agent import running_agent
from tests.support.flux import kustomization
from tests.support.flux_images import image_automation, image_policy, image_repository, marker
from tests.support.helm import released
from tests.support.images import LOGIN, Origin, image_registry, writable_origin
from tests.support.manifests import config_map, secret, workload
from tests.support.repository import Repository
from tests.support.tenants import allow, git_source, named
from tests.support.tools import call


def test_a_new_tag_goes_live_through_an_encrypted_release(cluster, repo, age_key, tmp_path):
    def live():
        deployment = cluster.request("GET", f"/apis/apps/v1/namespaces/{cluster.name}/deployments/web")
        return deployment and deployment["spec"]["template"]["spec"]["containers"][0]["image"]

    with image_registry(tmp_path) as registry, writable_origin(tmp_path) as origin:
        registry.push("web", "1.0.0")
        image = registry.name("web")
        deployment = workload("web").replace("example.invalid/image", f"{image}:{{{{ .Values.tag }}}}")
        files = released("web", deployment, values={"tag": "1.0.0", "password": "canary-7d1e"})
        release = files["root/web.yaml"].replace("tag: 1.0.0", f"tag: 1.0.0 {marker('web:tag')}")
        files["root/web.yaml"] = age_key.encrypt(release, "web.yaml", "--encrypted-regex=^values$")
        files["root/images.yaml"] = (
            image_repository("web", image, interval="1s", insecure=True)
            + image_policy("web", policy={"semver": {"range": "1.x"}})
            + image_automation(
                git={"checkout": {"ref": {"branch": "main"}}},
                commit={"messageTemplate": "Update{{ range .Changed.Changes }} {{ .NewValue }}{{ end }}"},
            )
        )
        first = origin.publish(repo.write(files))
        with running_agent(cluster, origin, "--path=root", "--keys", age_key.file, env=origin.env) as agent:
            agent.synced(first)
            assert live() == f"{image}:1.0.0"
            registry.push("web", "2.0.0", "1.1.0")
            agent.until(lambda: live() == f"{image}:1.1.0")
            agent.synced(origin.git("rev-parse", "main"))

    (commit,) = origin.commits_since(first)
    assert origin.git("diff", "--name-only", first, commit) == "root/web.yaml"
    assert (
        origin.git("log", "-1", "--format=%an <%ae> %B") == "Image Bot <bot@example.invalid> Update <masked>"
    )
    stored = origin.read("root/web.yaml")
    new_lines = set(stored.splitlines()) - set(files["root/web.yaml"].splitlines())
    assert {line.split(b":")[0].strip() for line in new_lines} - {b"lastmodified"} == {b"tag", b"mac"}
    (file := tmp_path / "web.yaml").write_bytes(stored)
    opened = call("env", f"SOPS_AGE_KEY_FILE={age_key.file}", "sops", "decrypt", file)
    assert yaml.safe_load(opened)["spec"]["values"] == {"tag": "1.1.0", "password": "canary-7d1e"}
    assert not any(each in "".join(agent.output) for each in ("canary", ":1.1.0", '"1.1.0"'))


def test_a_tenant_updates_its_own_repository_and_not_the_platforms(cluster, repo, tmp_path):
    home = cluster.name
    allow(cluster, "team", "configmaps")
    with image_registry(tmp_path) as registry, writable_origin(tmp_path) as origin:
        registry.push("web", "1.0.0", "1.1.0")
        image, (user, password) = registry.name("web"), LOGIN
        marked = (
            config_map("app", {"namespace": home}, image=f"{image}:1.0.0").rstrip()
            + f" {marker('web', home)}\n"
        )
        call("git", "init", "--quiet", "--bare", "--initial-branch=main", origin.path.with_name("team.git"))
        theirs = Origin(origin.path.with_name("team.git"), origin.server)
        theirs.allow_pushes(True)
        objects = (
            image_repository("web", image, home, insecure=True)
            + image_policy("web", home)
            + image_automation("own", home, named("team"))
            + image_automation("abroad", "flux-system")
            + image_automation("borrowing", home, named("fleet"))
            + git_source("fleet", origin.public_url, home, secretRef={"name": "no-login"})
        )
        work = Repository(tmp_path / "team").write({"images.yaml": objects, "app.yaml": marked})
        their_first = theirs.publish(work)
        platform = (
            kustomization("team", "./", None, home, sourceRef=named("team"), serviceAccountName="team")
            + git_source("team", theirs.public_url, home, secretRef={"name": "git"})
            + secret("git", username=user, password=password)
            + secret("no-login", other="entry")
        )
        files = {"root/team.yaml": platform, "platform.yaml": marked}
        first = origin.publish(repo.write(files))
        with running_agent(cluster, origin, "--path=root", env=origin.env) as agent:
            agent.until(lambda: theirs.commits_since(their_first))
            agent.until(lambda: any("/borrowing" in each and "cannot fetch" in each for each in agent.output))
            agent.until(lambda: any("may not create it in flux-system" in each for each in agent.output))
    assert theirs.read("app.yaml").decode() == marked.replace("1.0.0", "1.1.0")
    assert origin.commits_since(first) == []
