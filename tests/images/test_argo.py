"""Argo CD Image Updater's annotations and objects: what they ask for, and the edits that follow."""

import hashlib
from contextlib import contextmanager

import pytest
import yaml

from keyhaul.build.context import RenderSettings
from keyhaul.errors import KeyhaulError
from keyhaul.images.argo.automations import automations, findings
from keyhaul.images.automation import Scene
from keyhaul.images.registry_logins import RegistryLogin
from keyhaul.images.settings import ImageSettings
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.open import open_source
from keyhaul.tree.whole import render_whole
from tests.support.argo import URL, app_project, application, application_set, argo_secret, argo_settings
from tests.support.manifests import manifest, secret
from tests.support.rendering import bodies

WEB = "registry.invalid/shop/web"
OTHER = "https://git.invalid/team/other.git"
POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec: {containers: [{name: web, image: 'IMAGE'}]}\n"
KUSTOMIZED = {
    "app/kustomization.yaml": "resources: [pod.yaml]\n",
    "app/pod.yaml": POD.replace("IMAGE", f"{WEB}:1.0.0"),
}
VALUES = f"image:\n  name: {WEB}\n  tag: '1.0.0'  # kept\n"
CHART = {
    "app/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    "app/values.yaml": VALUES,
    "app/templates/pod.yaml": POD.replace("IMAGE", "{{ .Values.image.name }}:{{ .Values.image.tag }}"),
}
OVERRIDE = "app/.argocd-source-app.yaml"
IN_ARGOCD = {"namespace": "argocd"}


def marks(more=None, images=f"web={WEB}"):
    given = {"image-list": images, "write-back-method": "git", **(more or {})}
    return {
        "annotations": {
            f"argocd-image-updater.argoproj.io/{key}": each for key, each in given.items() if each
        }
    }


def updater(*references, namespace="argocd", **spec):
    spec = {"writeBackConfig": {"method": "git"}, "applicationRefs": list(references), **spec}
    version = "argocd-image-updater.argoproj.io/v1alpha1"
    return manifest(version, "ImageUpdater", "updates", {"namespace": namespace}, spec=spec)


def config(**data):
    return argo_settings(data, "argocd-image-updater-config")


@contextmanager
def scene_of(repo, root, key=None):
    if not (repo.path / ".git").exists():
        repo.git("init", "--quiet")
        repo.git("remote", "add", "origin", URL)
    source = open_source(str(repo.write({"root/root.yaml": root}).path))
    with Keyring([key.file] if key else []) as keyring:
        rendered = render_whole(source, Opener(keyring), ("root",), RenderSettings(offline=True))
        yield Scene(rendered, ImageSettings())


def only(scene):
    (found,) = automations(scene)
    if isinstance(found, KeyhaulError):
        raise found
    return found


def edit(scene, tag="1.1.0", digest=""):
    automation = only(scene)
    workspace = automation.open(scene.rendered.context.synced.snapshot)
    changes = automation.update(workspace, lambda place: place.current._replace(tag=tag, digest=digest))
    if workspace.problems:
        raise workspace.problems[0]
    return automation, changes, workspace.changed()


def updated(repo, root, tag="1.1.0", digest="", key=None):
    """Writes the edits, and returns them with the image that is then rendered."""
    with scene_of(repo, root, key) as scene:
        files = edit(scene, tag, digest)[2]
    with scene_of(repo.write(files), root, key) as scene:
        assert edit(scene, tag, digest)[1:] == ([], {})
        (pod,) = [each for each in bodies(scene.rendered) if each["kind"] == "Pod"]
    return {path: data.decode() for path, data in files.items()}, pod["spec"]["containers"][0]["image"]


def refusal(repo, root):
    with scene_of(repo, root) as scene, pytest.raises(KeyhaulError) as caught:
        edit(scene)
    return f"{caught.value} {caught.value.hint}"


def test_an_override_file_keeps_the_applications_own_parameters(repo):
    own = {"name": "replicas", "value": "3"}
    root = application(source={"helm": {"parameters": [own]}}, metadata=marks())
    files, image = updated(repo.write(CHART), root, "1.10")
    written = [{"name": "image.name", "value": WEB}, {"name": "image.tag", "value": "1.10"}]
    parameters = [own, *(each | {"forcestring": True} for each in written)]
    assert (yaml.safe_load(files[OVERRIDE]), image) == ({"helm": {"parameters": parameters}}, f"{WEB}:1.10")
    assert updated(repo, root, "2.0")[0] == {OVERRIDE: files[OVERRIDE].replace("1.10", "2.0")}


@pytest.mark.parametrize(("namespace", "name"), [("argocd", "app"), ("team", "team_app")])
def test_an_override_file_gives_kustomize_an_alias(repo, namespace, name):
    metadata = marks({"web.kustomize.image-name": WEB}, "web=mirror.invalid/web") | {"namespace": namespace}
    root = application(metadata=metadata) + argo_settings({})
    files, image = updated(repo.write(KUSTOMIZED), root)
    expected = {"kustomize": {"images": [f"{WEB}=mirror.invalid/web:1.1.0"]}}
    assert yaml.safe_load(files[f"app/.argocd-source-{name}.yaml"]) == expected
    assert image == "mirror.invalid/web:1.1.0"


def test_a_kustomization_gets_a_digest_and_loses_it_again(repo):
    root, digest = application(metadata=marks({"write-back-target": "kustomization"})), "sha256:" + "a" * 64
    assert updated(repo.write(KUSTOMIZED), root, "main", digest)[1] == f"{WEB}:main@{digest}"
    files, image = updated(repo, root)
    assert yaml.safe_load(files["app/kustomization.yaml"])["images"] == [{"name": WEB, "newTag": "1.1.0"}]
    assert image == f"{WEB}:1.1.0"


def test_a_values_file_of_another_source_changes_only_in_its_tag(repo):
    chart = {"repoURL": URL, "path": "app", "helm": {"valueFiles": ["$own/values/web.yaml"]}}
    metadata = marks({"write-back-target": "helmvalues:/values/web.yaml"})
    root = application(metadata=metadata, project="team", sources=[{"repoURL": URL, "ref": "own"}, chart])
    files, image = updated(repo.write(CHART | {"values/web.yaml": VALUES}), root + app_project())
    assert (files, image) == ({"values/web.yaml": VALUES.replace("1.0.0", "1.1.0")}, f"{WEB}:1.1.0")


def test_an_encrypted_tag_stays_out_of_the_file_the_message_and_the_branch(repo, age_key):
    more = {
        "write-back-target": "helmvalues:secret.yaml",
        "git-branch": ":new{{range .Images}}-{{.NewTag}}{{end}}",
    }
    root = application(source={"helm": {"valueFiles": ["secret.yaml"]}}, metadata=marks(more))
    repo.write(CHART | {"app/secret.yaml": age_key.encrypt(VALUES.replace("1.0.0", "1.0.5"))})
    with scene_of(repo, root, age_key) as scene:
        automation, changes, _ = edit(scene)
        assert automation.message(changes).endswith("updates image shop/web tag 'encrypted' to 'encrypted'\n")
        assert automation.push_branch(changes) == "new-encrypted"
    files, image = updated(repo, root, key=age_key)
    assert (image, "1.1.0" in files["app/secret.yaml"]) == (f"{WEB}:1.1.0", False)


def test_the_config_map_gives_the_message_the_author_and_the_key(repo):
    settings = {
        "git.commit-message-template": "{{.AppName}}:{{range .AppChanges}} {{.OldTag}}>{{.NewTag}}{{end}}",
        "git.user": "Bot",
        "git.email": "bot@example.com",
        "git.commit-sign-off": "true",
        "git.commit-signing-key": "/app/ssh-keys/id_rsa",
    }
    root = application(metadata=marks({"git-branch": ":image-{{.SHA256}}"})) + config(**settings)
    with scene_of(
        repo.write(KUSTOMIZED), root + secret("ssh-git-creds", IN_ARGOCD, sshPrivateKey="key")
    ) as scene:
        automation, changes, _ = edit(scene)
        assert automation.message(changes) == "app: 1.0.0>1.1.0\n\nSigned-off-by: Bot <bot@example.com>\n"
        assert (
            automation.push_branch(changes) == "image-" + hashlib.sha256(b"shop/web-1.0.0-1.1.0,").hexdigest()
        )
    assert (automation.target.author, automation.target.signing_key) == (("Bot", "bot@example.com"), b"key")


@pytest.mark.parametrize("server", ["https://kubernetes.default.svc", "https://spoke.invalid"])
def test_an_image_that_it_does_not_run_needs_force_update(repo, server):
    images = f"web={WEB}, idle=registry.invalid/idle, forced=registry.invalid/forced"
    metadata, destination = (
        marks({"forced.force-update": "true"}, images),
        {"server": server, "namespace": "shop"},
    )
    root = application(metadata=metadata, destination=destination)
    root += argo_secret("spoke", "cluster", name="spoke", server="https://spoke.invalid", config="{}")
    with scene_of(repo.write(KUSTOMIZED), root) as scene:
        written = yaml.safe_load(edit(scene)[2][OVERRIDE])
    assert written == {"kustomize": {"images": [f"{WEB}:1.1.0", "registry.invalid/forced:1.1.0"]}}


def test_the_annotations_of_a_sets_template_count(repo):
    generators = [{"list": {"elements": [{"name": "app", "image": WEB}]}}]
    root = application_set(generators, "{{name}}", metadata=marks(images="web={{image}}"))
    assert updated(repo.write(KUSTOMIZED), root)[1] == f"{WEB}:1.1.0"


@pytest.mark.parametrize(
    ("images", "more", "expected"),
    [
        (f"{WEB}:>=1.2", {}, {"order": "semver", "constraint": ">=1.2"}),
        (f"web={WEB}", {"update-strategy": "name"}, {"order": "alphabetical"}),
        (
            f"web={WEB}",
            {"update-strategy": "name", "web.update-strategy": "latest"},
            {"order": "newest-build"},
        ),
        (f"web={WEB}:main", {"web.update-strategy": "digest"}, {"order": "digest", "constraint": "main"}),
        (f"web={WEB}", {"web.allow-tags": "regexp:^v1:?"}, {"pattern": "^v1:?"}),
        (f"web={WEB}", {"web.ignore-tags": "1.*, a?"}, {"exclusions": (r"^1\..*$", "^a.$")}),
    ],
)
def test_annotations_make_the_rule(repo, images, more, expected):
    with scene_of(repo.write(KUSTOMIZED), application(metadata=marks(more, images))) as scene:
        (policy,) = only(scene).policies
    assert {name: getattr(policy.rule, name) for name in expected} == expected


def test_registries_conf_says_where_an_image_is_scanned_and_with_what(repo):
    entry = {
        "api_url": "http://mirror.invalid:5000",
        "default": True,
        "defaultns": "base",
        "prefix": "hub.invalid",
    }
    conf = yaml.safe_dump({"registries": [entry | {"credentials": "secret:argocd/login#text"}]})
    root = application(metadata=marks({"web.pull-secret": "pullsecret:argocd/login"}, f"nginx, web={WEB}"))
    root += config(**{"registries.conf": conf}) + secret(
        "login", IN_ARGOCD, text="a:b:c", **{".dockerconfigjson": "{}"}
    )
    with scene_of(repo.write(KUSTOMIZED), root) as scene:
        found = [(each.repository.name, each.repository.login) for each in only(scene).policies]
    assert found == [
        ("mirror.invalid:5000/base/nginx", RegistryLogin(username="a", password="b:c", is_plain_http=True)),
        (WEB, RegistryLogin(docker_configs=(b"{}",))),
    ]


def test_the_most_specific_reference_counts_and_left_over_annotations_do_not(repo):
    image = {"alias": "web", "imageName": WEB, "commonUpdateSettings": {"allowTags": "regexp:^1"}}
    root = application() + application("old", {"path": "none"}, marks())
    root += updater(
        {"namePattern": "a*", "images": [{"alias": "no", "imageName": "no"}]},
        {"namePattern": "app", "images": [image], "writeBackConfig": {"gitConfig": {"branch": "next"}}},
        commonUpdateSettings={"updateStrategy": "alphabetical", "allowTags": "any"},
    )
    with scene_of(repo.write(KUSTOMIZED | {"none/.keep": ""}), root) as scene:
        automation, (finding,) = only(scene), findings(scene)
    (policy,) = automation.policies
    assert (policy.repository.name, policy.rule.order, policy.rule.pattern) == (WEB, "alphabetical", "^1")
    assert (automation.target.branch, finding.subject) == ("next", "Application/argocd/old")


def test_an_object_can_ask_for_the_annotations(repo):
    root = application(metadata=marks()) + updater({"namePattern": "*", "useAnnotations": True})
    assert updated(repo.write(KUSTOMIZED), root)[1] == f"{WEB}:1.1.0"


def test_a_review_is_told_of_the_method_argocd(repo):
    with scene_of(
        repo.write(KUSTOMIZED), application(metadata=marks({"write-back-method": "argocd"}))
    ) as scene:
        (finding,) = findings(scene)
    assert (finding.subject, "the write-back method argocd" in finding.message) == (
        "Application/argocd/app",
        True,
    )


def by_object(**spec):
    return application() + updater(
        {"namePattern": "app", "images": [{"alias": "web", "imageName": WEB}]}, **spec
    )


@pytest.mark.parametrize(
    ("root", "expected"),
    [
        (application(metadata=marks({"write-back-method": ""})), "writeBackConfig.method, to git"),
        (application(metadata=marks({"web.pull-secret": "env:HOME"})), "reads none of keyhaul's environment"),
        (application(metadata=marks({"web.pull-secret": "ext:/bin/true"})), "runs no program"),
        (application(metadata=marks({"web.update-strategy": "newest"})), "the update strategy is not"),
        (application(metadata=marks({"web.allow-tags": "^v1"})), "regexp:EXPRESSION"),
        (application(metadata=marks({"write-back-target": "kustomization:../.."})), "outside"),
        (application(metadata=marks(images=f"a={WEB},b={WEB}")), "two of its images"),
        (
            application(metadata=marks()) + config(**{"git.commit-signing-key": "3AA5"}),
            "--git-signing-key-file",
        ),
        (
            by_object(writeBackConfig={"method": "git", "gitConfig": {"pullRequest": {"github": {}}}}),
            "no pull",
        ),
        (by_object(imagesVerification={"cosignKey": {"secretName": "a", "key": "b"}}), "signature"),
        (by_object(minimumAge="1h"), "does not know spec.minimumAge"),
    ],
    ids=lambda each: each[-20:],
)
def test_what_cannot_be_honoured_is_an_error_that_says_the_way_out(repo, root, expected):
    assert expected in refusal(repo.write(KUSTOMIZED), root)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"write-back-target": "helmvalues:/root/root.yaml"}, "root/root.yaml is outside its source"),
        ({"write-back-target": "helmvalues:link.yaml"}, "root/root.yaml is outside its source"),
        ({"git-repository": OTHER}, "is not among its sources"),
        ({"git-branch": ":release"}, "not the one of its source"),
        ({"web.pull-secret": "secret:bank/login#text"}, "is not its own"),
        ({"write-back-method": "git:secret:argocd/theirs"}, "is not its own"),
    ],
)
def test_a_project_confines_what_is_written_and_read(repo, more, expected):
    (repo.write(KUSTOMIZED).path / "app/link.yaml").symlink_to("../root/root.yaml")
    root = application(metadata=marks(more), project="team") + app_project()
    root += secret("login", {"namespace": "bank"}, text="a:b")
    root += argo_secret("theirs", "repository", url=OTHER, project="bank", username="a", password="b")
    assert expected in refusal(repo, root)


def test_a_tenants_own_application_needs_a_login_of_its_own(repo):
    def declared(method, url=""):
        metadata = marks({"write-back-method": method, "git-repository": url}) | {"namespace": "shop"}
        login = secret("login", {"namespace": "shop"}, username="team", password="theirs")
        return repo.write(
            KUSTOMIZED | {"team/all.yaml": application(metadata=metadata, project="team") + login}
        )

    root = application("team", {"path": "team"}, project="team") + app_project(sourceNamespaces=["shop"])
    assert "a tenant has chosen that source" in refusal(declared("git"), root)
    assert "a tenant has chosen that source" in refusal(declared("git:secret:login"), root)
    assert "has no login for" in refusal(declared("git:secret:login", "ssh://git@git.invalid/a"), root)
    with scene_of(declared("git:secret:login", OTHER), root) as scene:
        target = only(scene).target
    assert (target.url, target.login.password, target.is_tenants) == (OTHER, b"theirs", True)
