"""Argo CD's and fluxd's automation from a real registry to the image that is rendered."""

import json
from types import SimpleNamespace

import pytest

from keyhaul.images.argo.automations import automations
from keyhaul.images.argo.policies import own_platform
from keyhaul.images.listing import list_images
from keyhaul.images.pushing import Draft, push
from keyhaul.images.settings import ImageSettings
from keyhaul.source.download import basic
from keyhaul.source.open import open_source
from tests.images import test_scanning as scanning
from tests.images.test_argo import (
    CHART,
    IN_ARGOCD,
    KUSTOMIZED,
    OVERRIDE,
    POD,
    VALUES,
    WEB,
    edit,
    marks,
    scene_of,
    updated,
    updater,
)
from tests.images.test_fluxv1 import AUTOMATED, workload
from tests.images.test_scanning import day
from tests.support.argo import application
from tests.support.check import findings
from tests.support.command import keyhaul
from tests.support.flux import kustomization
from tests.support.helm import released
from tests.support.image_registry import Front
from tests.support.images import LOGIN, writable_origin
from tests.support.manifests import secret
from tests.support.rendering import bodies

registry, app = scanning.push, scanning.app
MAIN = "main.invalid/x"
NEWEST = f"{{name: '{WEB}', newTag: 1.1.0}}"
TO_VALUES = {"write-back-target": "helmvalues"}


@pytest.fixture
def front(registry):
    with Front(registry.host) as server:
        yield server


@pytest.fixture
def web(registry, app):
    registry.image(app, "1.0.0", created=day(1), platform=own_platform())
    digest = registry.image(app, "1.1.0", "main", created=day(2), platform=own_platform())["digest"]
    registry.image(app, "1-other", created=day(3), platform="linux/other")
    registry.image(app, f"sha256-{'a' * 64}.att", created=day(4), platform=own_platform())
    return SimpleNamespace(name=f"{registry.host}/{app}", digest=digest)


def named(files, name):
    return {path: text.replace(WEB, name) for path, text in files.items()}


def written(repo, root, key=None):
    """The images that are rendered after `--write`, and its errors. A second run must change nothing."""

    def write(_, files):
        return open_source(str(repo.write(files).path))

    with scene_of(repo, root, key) as scene:
        first = list_images(scene, write, shows_secrets=False)
    with scene_of(repo, root, key) as scene:
        second = list_images(scene, write, shows_secrets=False)
        pods = [each for each in bodies(scene.rendered) if each["kind"] == "Pod"]
    assert (second.written, second.errors) == ([], first.errors)
    return [each["spec"]["containers"][0]["image"] for each in pods], [each.message for each in first.errors]


def two_pods(first, second):
    return (
        POD.replace("IMAGE", first) + "---\n" + POD.replace("name: web}", "name: z}").replace("IMAGE", second)
    )


@pytest.mark.parametrize(
    ("files", "more", "tag"),
    [
        (KUSTOMIZED, {"update-strategy": "newest-build"}, "main"),
        (KUSTOMIZED, {"update-strategy": "newest-build", "platforms": "linux/other"}, "1-other"),
        (CHART, {"update-strategy": "alphabetical"}, "main"),
        (CHART, {"update-strategy": "digest"} | TO_VALUES, "main@DIGEST"),
    ],
)
def test_strategies_choose_no_attestation_and_no_foreign_build(repo, web, files, more, tag):
    root = application(metadata=marks(more, f"web={web.name}:main"))
    image = f"{web.name}:{tag.replace('DIGEST', web.digest)}"
    assert written(repo.write(named(files, web.name)), root) == ([image], [])


@pytest.mark.parametrize("reference", ["pullsecret:argocd/pull", "secret:argocd/pull#login"])
def test_a_pull_secret_and_an_encrypted_values_file(repo, web, front, app, age_key, reference):
    front.login, name = basic("robot", "can:ary"), f"{front.host}/{app}"
    config = json.dumps({"auths": {front.host: {"username": "robot", "password": "can:ary"}}})
    more = {"pull-secret": reference, "write-back-target": "helmvalues:s.yaml"}
    root = application(source={"helm": {"valueFiles": ["s.yaml"]}}, metadata=marks(more, f"web={name}"))
    root += secret("pull", IN_ARGOCD, login="robot:can:ary", **{".dockerconfigjson": config})
    repo.write(CHART | {"app/s.yaml": age_key.encrypt(VALUES.replace(WEB, name))})
    assert written(repo, root, age_key) == ([f"{name}:1.1.0"], [])


@pytest.mark.parametrize(
    ("files", "more"),
    [
        (CHART, {"write-back-target": "helmvalues:unread.yaml"}),
        (CHART, {"web.helm.image-tag": "misspelt.tag"}),
        (
            KUSTOMIZED
            | {
                "app/kustomization.yaml": f"resources: [pod.yaml]\nimages: [{NEWEST}]\n",
                OVERRIDE: f"kustomize: {{images: ['{WEB}:1.0.0']}}\n",
            },
            {"write-back-target": "kustomization"},
        ),
    ],
)
def test_a_place_that_the_application_does_not_heed_is_reported(repo, web, files, more):
    root = application(metadata=marks(more, f"web={web.name}"))
    images, (error,) = written(repo.write(named(files, web.name)), root)
    assert (images, "does not reach the Application's objects" in error) == ([f"{web.name}:1.0.0"], True)


@pytest.mark.parametrize(
    ("own", "tag", "after", "errors"),
    [("1.1.0", "7", "7", 1), ("1.0.0", "7", "7", 1), ("{{ .Values.image.tag }}", "1.0.0", "1.1.0", 0)],
)
def test_another_image_moves_only_if_it_shares_the_tag(repo, web, own, tag, after, errors):
    pods = two_pods(MAIN + ":{{ .Values.image.tag }}", f"{web.name}:{own}")
    repo.write(CHART | {"app/values.yaml": f"image: {{tag: '{tag}'}}\n", "app/templates/pod.yaml": pods})
    images, said = written(repo, application(metadata=marks(TO_VALUES, f"web={web.name}")))
    assert (images[0], len(said)) == (f"{MAIN}:{after}", errors)


def test_an_image_that_cannot_be_written_holds_back_no_other(repo, web, registry, app):
    registry.image(f"{app}/db", "1.0.0", "2.0.0")
    pods = two_pods("{{ .Values.image.name }}:{{ .Values.image.tag }}", f"{web.name}/db:1.0.0")
    repo.write(named(CHART, web.name) | {"app/templates/pod.yaml": pods})
    root = application(metadata=marks({"db.helm.image-spec": "db"}, f"db={web.name}/db,web={web.name}"))
    images, errors = written(repo, root)
    assert (images, len(errors)) == ([f"{web.name}:1.1.0", f"{web.name}/db:1.0.0"], 1)


def test_an_image_whose_edit_is_refused_is_not_called_current(repo, web):
    root = application(metadata=marks({"web.helm.image-tag": "misspelt.tag"}, f"web={web.name}"))
    with scene_of(repo.write(named(CHART, web.name)), root) as scene:
        assert [each.state for each in list_images(scene, None, shows_secrets=False).images] == ["outdated"]


@pytest.mark.parametrize("target", ["kustomization", None])
def test_kustomize_gets_the_name_as_the_objects_spell_it(repo, target):
    repo.write(named(KUSTOMIZED, "docker.io/library/nginx"))
    root = application(metadata=marks({"write-back-target": target}, "nginx"))
    assert updated(repo, root)[1] == "docker.io/library/nginx:1.1.0"


@pytest.mark.parametrize("branch", ["main:updates", "main:image-{{.SHA256}}"])
def test_a_target_branch_is_pushed_once_with_the_secrets_login(repo, tmp_path, monkeypatch, branch):
    with writable_origin(tmp_path) as origin:
        for name, value in origin.env.items():
            monkeypatch.setenv(name, str(value))
        more = {"write-back-method": "git:secret:argocd/git", "git-branch": branch}
        root = application(metadata=marks(more | {"git-repository": origin.public_url}))
        root += secret("git", IN_ARGOCD, username=LOGIN[0], password=LOGIN[1])
        with scene_of(repo.write(KUSTOMIZED), root) as scene:
            first, (automation,) = origin.publish(repo), automations(scene)

            def make(tip):
                workspace = automation.open(tip)
                changes = automation.update(workspace, lambda place: place.current._replace(tag="1.1.0"))
                return changes and Draft(workspace.changed(), "update", automation.push_branch(changes))

            gate, synced = SimpleNamespace(confirm=lambda: None), scene.rendered.context.synced.snapshot
            pushed, again = (push(automation.target, synced, ImageSettings(), make, gate) for _ in range(2))
            assert origin.read(OVERRIDE, pushed.branch) == edit(scene)[2][OVERRIDE]
        assert (again, origin.commits_since(first)) == (None, [])
        assert origin.commits_since(first, pushed.branch) == [pushed.commit]


@pytest.mark.parametrize("declared", [application(metadata=marks()), updater({"namePattern": "*"})])
def test_what_a_spoke_declares_is_named(repo, declared):
    unit = kustomization("far", "./far", kubeConfig={"secretRef": {"name": "far"}})
    found = findings(repo.write({"root/unit.yaml": unit, "far/images.yaml": declared}), "root")
    message = "not honoured: the agent acts only on the image automation that the hub declares"
    assert message in [each.message for each in found if each.file == "far/images.yaml"]


def test_an_image_updater_that_a_chart_emits_counts(repo):
    emitted = updater({"namePattern": "app", "images": [{"alias": "web", "imageName": WEB}]})
    unit = kustomization("flux-system", "./root") + application()
    repo.write(KUSTOMIZED | released("umbrella", emitted))
    assert updated(repo, unit)[1] == f"{WEB}:1.1.0"


def test_fluxd_moves_no_image_back_and_shows_no_encrypted_name(repo, web, registry, age_key):
    def running(name, image, pattern="^[^1]|^1.0"):
        annotations = AUTOMATED | {"fluxcd.io/tag.app": f"regexp:{pattern}"}
        return workload(name, annotations, containers=[{"name": "app", "image": image}])

    files = {
        "old.yaml": running("old", f"{web.name}:1.0.0"),
        "new.yaml": running("new", f"{web.name}:unseen"),
    }
    files["t.yaml"] = age_key.encrypt(running("t", f"{web.name}:main", "main|canary"))
    repo.write(files | {"s.yaml": age_key.encrypt(running("s", f"{registry.host}/canary:a"))})
    result = keyhaul(
        "images", repo.path, "--fluxd", "--write", status=1, env={"SOPS_AGE_KEY_FILE": age_key.file}
    )
    assert (repo.path / "old.yaml").read_text() == running("old", f"{web.name}:main")
    assert (repo.path / "new.yaml").read_text() == files["new.yaml"]
    assert "the registry lacks the image in use" in result.err
    assert ("answered 404" in result.err, "canary" in result.out + result.err) == (True, False)
