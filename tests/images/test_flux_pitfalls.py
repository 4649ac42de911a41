"""Repositories on which a plain reading of Flux's markers would leak, loop or write the wrong image."""

import json

import pytest

from tests.images.test_argo import CHART, config, marks
from tests.images.test_flux_dialect import FLEET, POLICY, app, found_in, update, with_remote
from tests.support.agent import brisk_agent
from tests.support.argo import application
from tests.support.command import keyhaul
from tests.support.flux_images import OLD_DIGEST, image_automation, image_policy, image_repository, marker
from tests.support.images import image_registry, writable_origin
from tests.support.manifests import workload
from tests.support.tenants import git_source, named


@pytest.fixture(scope="module")
def registry(programs, tmp_path_factory):
    with image_registry(tmp_path_factory.mktemp("registry")) as running:
        running.digest = running.push("web", "1.1.0")
        running.push("web", "1.0.0")
        yield running


def follow(registry, **policy):
    return image_repository("web", registry.name("web"), insecure=True) + image_policy("web", **policy)


def images(folder, *options, **how):
    return keyhaul("images", folder, "--path", "root", *options, **how)


@pytest.mark.parametrize("file", ["app.yaml", "overlay/app.yaml"])
@pytest.mark.parametrize(("tag", "moves"), [("1.0.0", True), ("1.1.0", False), ("!odd 1.0.0", False)])
def test_a_digest_apart_from_its_tag_moves_only_with_it(repo, registry, file, tag, moves):
    def files(tag, digest):
        found = {"app.yaml": f"image:\n  tag: {tag} {marker('web:tag')}\n"}
        return found | {file: found.get(file, "") + f"pin:\n  digest: {digest} {marker('web:digest')}\n"}

    objects = follow(registry, digestReflectionPolicy="IfNotPresent") + image_automation()
    repo.write({"root/images.yaml": objects, **files(tag, OLD_DIGEST)})
    images(repo.path, "--write", status=int("!" in tag))
    expected = files("1.1.0", registry.digest) if moves else files(tag, OLD_DIGEST)
    assert {each: (repo.path / each).read_text() for each in expected} == expected


def test_a_marked_alias_does_not_follow_its_anchor_to_another_image(repo):
    text = app(f"web: &tag 1.0.0 {marker('web:tag')}", f"db: *tag {marker('db:tag')}")
    held = image_repository("db", "registry.invalid/db") + image_policy("db", suspend=True)
    repo.write({"root/images.yaml": POLICY + held + image_automation(), "app.yaml": text})
    assert update(repo)[0] == {"app.yaml": text.replace("1.0.0", "2.0.0").replace("*tag", "1.0.0")}


def test_a_work_tree_needs_neither_the_deploy_key_nor_the_signing_key(repo, registry):
    source = git_source("config", "ssh://git@git.invalid/fleet", "flux-system", secretRef={"name": "deploy"})
    automation = image_automation(
        source=named("config"),
        git={"checkout": {"ref": {"branch": "main"}}},
        commit={"signingKey": {"secretRef": {"name": "signing"}}},
    )
    files = {"root/images.yaml": follow(registry) + source + automation}
    with_remote(repo.write(files | {"app.yaml": app(f"tag: 1.0.0 {marker('web:tag')}")}))
    assert images(repo.path, "--write", "-o", "json").json["written"] == ["app.yaml"]
    with found_in(repo) as (found, (error,)):  # the agent pushes nothing unsigned
        assert (found, "signing" in error) == ([], True)


@pytest.mark.parametrize("checked_out", ["main", "pull-request"])
def test_what_is_meant_for_another_branch_is_not_written_here(repo, registry, tmp_path, checked_out):
    with writable_origin(tmp_path, None) as origin:
        objects = follow(registry) + git_source("flux-system", origin.public_url, "flux-system")
        for branch in ("main", "staging"):
            git = {"checkout": {"ref": {"branch": branch}}}
            objects += image_automation(branch, git=git, update={"path": branch})
            repo.write({f"{branch}/app.yaml": app(f"tag: 1.0.0 {marker('web:tag')}")})
        origin.git("branch", "staging", origin.publish(repo.write({"root/images.yaml": objects})))
        repo.git("remote", "add", "origin", origin.public_url)
        repo.git("checkout", "--quiet", "-B", checked_out)
        found = images(repo.path, "--write", "-o", "json", env=origin.env).json
    assert [each["state"] for each in found["images"]] == ["written", "outdated"]
    assert found["written"] == ["main/app.yaml"]


@pytest.mark.parametrize("checked_out", ["main", "pull-request"])
def test_nor_is_what_image_updater_writes_to_another_branch(repo, registry, tmp_path, checked_out):
    name = registry.name("web")
    with writable_origin(tmp_path, None) as origin:
        conf = f"registries: [{{prefix: '{registry.host}', api_url: 'http://{registry.host}'}}]"
        objects = config(**{"registries.conf": conf})
        for branch in ("main", "staging"):
            objects += application(
                branch,
                source={"repoURL": origin.public_url, "targetRevision": branch, "path": branch},
                metadata=marks(images=f"web={name}:1.x"),
            )
            pod = workload(branch).replace("example.invalid/image", f"{name}:1.0.0")
            repo.write({f"{branch}/app.yaml": pod, f"{branch}/kustomization.yaml": "resources: [app.yaml]\n"})
        origin.git("branch", "staging", origin.publish(repo.write({"root/apps.yaml": objects})))
        repo.git("remote", "add", "origin", origin.public_url)
        repo.git("checkout", "--quiet", "-B", checked_out)
        found = images(repo.path, "--write", "-o", "json", env=origin.env).json
    assert [each["state"] for each in found["images"]] == ["written", "outdated"]
    assert found["written"] == ["main/.argocd-source-main.yaml"]


def test_the_bootstraps_branch_is_the_one_that_is_synced(repo):
    source = git_source("flux-system", FLEET, "flux-system", ref={"branch": "production"})
    repo.write({"root/images.yaml": POLICY + source + image_automation()})
    with found_in(repo) as ((automation,), errors):
        assert (automation.target.url, automation.target.branch, errors) == (None, "", [])


def test_a_path_outside_the_folder_is_not_passed_over_in_silence(repo, registry):
    objects = follow(registry) + image_automation(update={"path": "./apps"})
    repo.write({"prod/root/images.yaml": objects, "apps/app.yaml": app(f"tag: 1.0.0 {marker('web:tag')}")})
    repo.commit()
    assert "outside SOURCE" in images(repo.path / "prod", "--write", status=1).err


def test_the_newest_image_does_not_give_away_an_encrypted_one(repo, registry, age_key):
    sealed = age_key.encrypt(app(f"tag: 1.1.0 {marker('web:tag')}"), "a.yaml", "--encrypted-regex=^data$")
    repo.write({"root/images.yaml": follow(registry) + image_automation(), "app.yaml": sealed})
    (row,) = images(repo.path, "--keys", age_key.file, "-o", "json").json["images"]
    assert (row["state"], row["newest"], row["passedOver"][0]["examples"]) == ("current", "<masked>", [])
    assert "web:1.1.0" in images(repo.path, "--keys", age_key.file, "--show-secrets").out


@pytest.mark.parametrize(("name", "status"), [("web", 0), ("absent", 1)])
def test_an_encrypted_name_is_not_listed(repo, registry, age_key, name, status):
    repository = image_repository("web", registry.name(name), insecure=True)
    repo.write(
        {
            "root/a.yaml": age_key.encrypt(repository, "a.yaml", "--encrypted-regex=^image$"),
            "root/b.yaml": image_policy("web") + image_automation(),
            "app.yaml": app(f"image: ${{HOST}}/web:1.0.0 {marker('web')}"),
        }
    )
    found = images(repo.path, "--keys", age_key.file, "-o", "json", status=status).json
    assert len(found["images"]) == 1
    assert registry.host not in json.dumps(found)


def test_two_dialects_that_disagree_do_not_commit_in_turn(cluster, repo, registry, tmp_path):
    name, home = registry.name("web"), cluster.name
    with writable_origin(tmp_path) as origin:
        notes = marks(images=f"web={name}:1.0.x")
        notes["annotations"] |= {
            "argocd-image-updater.argoproj.io/write-back-target": "helmvalues:values.yaml",
            "argocd-image-updater.argoproj.io/web.helm.image-name": "image.name",
            "argocd-image-updater.argoproj.io/web.helm.image-tag": "image.tag",
        }
        argo = application(
            source={"repoURL": origin.public_url},
            metadata=notes | {"namespace": home},
            destination={"name": "in-cluster", "namespace": home},
            syncPolicy={"automated": {}},
        )
        conf = f"registries: [{{prefix: '{registry.host}', api_url: 'http://{registry.host}'}}]"
        argo += config(**{"registries.conf": conf}).replace("namespace: argocd", f"namespace: {home}")
        flux = image_repository("web", name, home, insecure=True) + image_policy("web", home)
        flux += image_automation("all", home, named("flux-system") | {"namespace": "flux-system"})
        pod = workload("web").replace("example.invalid/image", "{{.Values.image.name}}:{{.Values.image.tag}}")
        files = {
            "root/root.yaml": argo + flux,
            "app/Chart.yaml": CHART["app/Chart.yaml"],
            "app/values.yaml": f"image:\n  name: {name}\n  tag: 1.0.0 {marker('web:tag', home)}\n",
            "app/templates/web.yaml": pod,
            "broken.yaml": f"tag: [1.0.0 {marker('web:tag', home)}\n",
        }
        first = origin.publish(repo.write(files))
        with brisk_agent(cluster, origin, "--path=root", env=origin.env) as agent:
            agent.until(lambda: any("would undo the update" in each for each in agent.output))
            broken = agent.until(lambda: [each for each in agent.lines if each.get("file") == "broken.yaml"])
        assert broken[0]["object"] == f"ImageUpdateAutomation/{home}/all"
        assert len(origin.commits_since(first)) == 1
