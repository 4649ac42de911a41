"""Flux's image objects and markers. No registry is asked: each test says what its policies have chosen."""

from contextlib import contextmanager

import pytest

from keyhaul.build.context import RenderSettings
from keyhaul.errors import KeyhaulError
from keyhaul.images.automation import Scene
from keyhaul.images.flux.automations import automations
from keyhaul.images.model import Image, Rule
from keyhaul.images.settings import ImageSettings
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.open import open_source
from keyhaul.tree.whole import render_whole
from tests.support import flux_images
from tests.support.check import findings, places
from tests.support.flux import FLUX_SYSTEM, kustomization
from tests.support.flux_images import (
    DIGEST,
    OLD_DIGEST,
    image_automation,
    image_policy,
    image_repository,
    marker,
)
from tests.support.helm import released
from tests.support.keys import AgeKey
from tests.support.manifests import config_map, manifest, namespace, secret
from tests.support.repository import Repository
from tests.support.tenants import controllers, git_source, named

WEB = "registry.invalid/web"
POLICY = image_repository("web", WEB) + image_policy("web")
NEW = Image(WEB, "2.0.0")
FLEET, THEIRS = "https://git.invalid/fleet.git", "https://git.invalid/team.git"


def app(*lines):
    return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: app\ndata:\n" + "".join(
        f"  {each}\n" for each in lines
    )


APP = app(f"image: {WEB}:1.0.0 {marker('web')}")


@contextmanager
def found_in(repo, key=None, **settings):
    """The automations of the tree in root/, and the texts of the errors."""
    with Keyring([key.file] if key else []) as keyring:
        settings = RenderSettings(offline=True, **settings)
        rendered = render_whole(open_source(str(repo.path)), Opener(keyring), ["root"], settings)
        assert [str(each) for each in rendered.errors] == []
        found = list(automations(Scene(rendered, ImageSettings())))
        errors = [each for each in found if isinstance(each, KeyhaulError)]
        yield [each for each in found if each not in errors], [str(each) for each in errors]


def update(repo, image=NEW, key=None):
    """The files that change, and the message."""
    with found_in(repo, key) as ((automation,), errors):
        workspace = automation.open(FolderSnapshot(repo.path))
        changes = automation.update(workspace, image if callable(image) else lambda _: image)
        assert (errors, [str(each) for each in workspace.problems]) == ([], [])
        files = {path: data.decode() for path, data in workspace.changed().items()}
        return files, changes and automation.message(changes)


def with_remote(repo):
    repo.commit()
    repo.git("remote", "add", "origin", FLEET)
    return repo


def test_edits_and_message_are_those_of_fluxs_controller(repo):
    repo.write({"root/images.yaml": flux_images.compared_objects(), **flux_images.BEFORE})
    files, message = update(
        repo, lambda place: Image(*flux_images.LATEST[place.policy.subject.split("/")[-1]])
    )
    assert flux_images.BEFORE | files == flux_images.AFTER
    assert message == flux_images.MESSAGE


def test_the_message_has_the_data_of_older_versions(repo):
    template = (
        "{{range .Updated.Images}}{{.}} {{.Registry}} {{.Repository}} {{.Identifier}} "
        "{{(.Policy).Name}}{{end}}"
        "{{range $object, $_ := .Updated.Objects}} {{$object.Kind}}{{end}} {{.Values.Name}}"
    )
    commit = {"messageTemplate": template, "messageTemplateValues": {"Name": "mine"}}
    repo.write({"root/images.yaml": POLICY + image_automation(commit=commit), "app.yaml": APP})
    assert update(repo)[1] == f"{WEB}:2.0.0 registry.invalid web 2.0.0 web ConfigMap mine"


def test_a_broken_template_names_its_field(repo):
    broken = image_automation(commit={"messageTemplate": '{{ env "HOME" }}'})
    with pytest.raises(KeyhaulError, match="messageTemplate: the Go template failed"):
        update(repo.write({"root/images.yaml": POLICY + broken, "app.yaml": APP}))


def test_the_message_shows_nothing_that_is_stored_encrypted(repo, age_key):
    template = "{{ toJson . }}"
    commit = {"messageTemplate": template, "messageTemplateValues": {"token": "canary-value", "a": "public"}}
    objects = age_key.encrypt(image_automation(commit=commit), "a.yaml", "--encrypted-regex=^token$")
    sealed = age_key.encrypt(APP.replace("name: app", "name: canary-name"))
    repo.write({"root/images.yaml": POLICY, "root/automation.yaml": objects, "app.yaml": sealed})
    files, message = update(repo, key=age_key)
    assert list(files) == ["app.yaml"]
    assert "public" in message
    assert not any(each in message + files["app.yaml"] for each in ("canary", "1.0.0", "2.0.0", WEB))


def test_an_encrypted_image_name_is_not_written_in_clear(repo, age_key):
    hidden = age_key.encrypt(
        image_repository("web", "canary.invalid/web"), "a.yaml", "--encrypted-regex=^image$"
    )
    commit = {"messageTemplate": "{{ toJson . }}"}
    text = app(f"image: ${{HOST}}/web:1.0.0 {marker('web')}", f"name: ${{HOST}}/web {marker('web:name')}")
    repo.write(
        {
            "root/a.yaml": hidden,
            "root/b.yaml": image_policy("web") + image_automation(commit=commit),
            "app.yaml": text,
        }
    )
    files, message = update(repo, Image("canary.invalid/web", "2.0.0"), age_key)
    assert files == {"app.yaml": text.replace("1.0.0", "2.0.0")}
    assert "canary" not in message


@pytest.mark.parametrize(
    ("reflection", "tag", "digest"),
    [("IfNotPresent", "1.0.0", OLD_DIGEST), ("IfNotPresent", "2.0.0", DIGEST), ("Always", "1.0.0", DIGEST)],
)
def test_only_always_moves_the_digest_of_a_tag_that_stays(repo, reflection, tag, digest):
    def text(tag, digest):
        return app(f"tag: {tag} {marker('web:tag')}", f"digest: {digest} {marker('web:digest')}")

    objects = image_repository("web", WEB) + image_policy("web", digestReflectionPolicy=reflection)
    before = {"app.yaml": text("1.0.0", OLD_DIGEST)}
    repo.write({"root/images.yaml": objects + image_automation(), **before})
    assert before | update(repo, Image(WEB, tag, DIGEST))[0] == {"app.yaml": text(tag, digest)}


def test_reads_each_field(repo):
    login = {"namespace": "flux-system"}
    objects = (
        image_repository("web", WEB, interval="2m", timeout="5s", suspend=True, secretRef={"name": "pull"})
        + image_policy(
            "web",
            policy={"numerical": {"order": "desc"}},
            filterTags={"pattern": "b-(.*)", "extract": "$1"},
            suspend=True,
        )
        + secret("pull", login, **{".dockerconfigjson": "{}"})
        + git_source("team", THEIRS, "flux-system", secretRef={"name": "git"})
        + secret("git", login, username="me", password="pass")
        + secret("signing", login, **{"git.asc": "key", "passphrase": "words"})
        + image_automation(
            source=named("team"),
            commit={"signingKey": {"secretRef": {"name": "signing"}}},
            git={
                "checkout": {"ref": {"branch": "dev"}},
                "push": {"branch": "auto", "refspec": "a:b", "options": {"c": "d"}},
            },
            suspend=True,
        )
    )
    with found_in(repo.write({"root/images.yaml": objects, "app.yaml": APP})) as ((automation,), errors):
        target, (policy,) = automation.target, automation.policies
        (place,) = automation.places(automation.open(FolderSnapshot(repo.path)))
    assert (errors, automation.paused, automation.seconds) == ([], "it has spec.suspend", 3600)
    assert (target.url, target.login.password, target.is_tenants) == (THEIRS, b"pass", False)
    assert (target.branch, target.push_branch, target.refspec, target.options) == (
        "dev",
        "auto",
        "a:b",
        (("c", "d"),),
    )
    assert (target.author, target.signing_key, target.passphrase) == (
        ("Image Bot", "bot@example.invalid"),
        b"key",
        b"words",
    )
    assert policy.rule == Rule("numerical", is_descending=True, pattern="b-(.*)", extract="$1")
    scanned = policy.repository
    assert (scanned.seconds, scanned.timeout, scanned.is_suspended) == (120, 5, True)
    assert (scanned.exclusions, scanned.login.docker_configs) == ((r"^.*\.sig$",), (b"{}",))
    assert (place.line, place.owner, place.frozen) == (6, "ConfigMap/app", "its ImagePolicy has spec.suspend")


def test_reads_the_first_api_version(repo):
    spec = {
        "checkout": {"gitRepositoryRef": {"name": "flux-system"}, "branch": "main"},
        "commit": {"authorName": "Old", "authorEmail": "old@example.invalid"},
        "push": {"branch": "auto"},
    }
    old = manifest("image.toolkit.fluxcd.io/v1alpha1", "ImageUpdateAutomation", "old", FLUX_SYSTEM, spec=spec)
    with found_in(repo.write({"root/images.yaml": old})) as ((automation,), _):
        target = automation.target
    assert (target.url, target.branch, target.push_branch, target.author[0]) == (None, "main", "auto", "Old")


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        (image_automation(policySelecter={}), "spec.policySelecter: the field is not known"),
        (image_automation(git={"checkout": {"ref": {"tag": "v1"}}}), "keyhaul updates only branches"),
        (image_automation(source=named("none")), "GitRepository/flux-system/none is not in the repository"),
        (
            image_automation() + image_policy("web"),
            "ImageRepository/flux-system/web is not in the repository",
        ),
        (
            image_automation() + image_policy("web") + image_repository("web", f"{WEB}:1"),
            "no scheme, tag or digest",
        ),
        (image_automation() + image_policy("web", filterTags={"pattern": "("}), "not a regular expression"),
    ],
    ids=range(6),
)
def test_says_why_an_object_cannot_work(repo, objects, said):
    with found_in(repo.write({"root/images.yaml": objects})) as (found, (error,)):
        assert not any(each.policies for each in found)
    assert said in error
    assert error.startswith("root/images.yaml:")


@pytest.mark.parametrize(
    ("access", "flags", "said"),
    [
        ({"team": "a"}, (), ""),
        ({}, (), ""),
        ({"team": "b"}, (), "spec.accessFrom"),
        (None, (), "spec.accessFrom"),
        ({}, ("--no-cross-namespace-refs=true",), "--no-cross-namespace-refs"),
    ],
)
def test_a_repository_of_another_namespace_must_let_the_policy_in(repo, access, flags, said):
    given = {} if access is None else {"accessFrom": {"namespaceSelectors": [{"matchLabels": access}]}}
    objects = image_repository("web", WEB, "shared", **given) + namespace(
        "flux-system", {"labels": {"team": "a"}}
    )
    objects += image_policy("web", imageRepositoryRef={"name": "web", "namespace": "shared"})
    repo.write({"root/images.yaml": objects + image_automation() + controllers(*flags)})
    with found_in(repo) as ((automation,), errors):
        assert len(automation.policies) == (0 if said else 1)
    assert [said in each for each in errors] == [True] * bool(said)


def test_objects_of_a_chart_and_a_resource_set_count(repo):
    spec = {"inputs": [{"name": "web"}], "resourcesTemplate": image_policy("<< inputs.name >>")}
    made = manifest("fluxcd.controlplane.io/v1", "ResourceSet", "set", FLUX_SYSTEM, spec=spec)
    repo.write(
        released("images", image_repository("web", WEB), image_automation(update={"path": "app.yaml"}))
    )
    repo.write({"root/set.yaml": made, "app.yaml": APP})
    assert update(repo) == (
        {"app.yaml": APP.replace("1.0.0", "2.0.0")},
        "Update from image update automation",
    )


@pytest.fixture
def tenant(repo, tmp_path):
    """Gives the automations of a platform whose tenant `team` has these objects in its own repository."""
    theirs = Repository(tmp_path / "theirs")

    def of(objects, key=None, platform="", **spec):
        unit = kustomization(
            "team", "./", None, "team", sourceRef=named("team"), serviceAccountName="team", **spec
        )
        source = git_source("team", THEIRS, "team", secretRef={"name": "git"})
        login = secret("git", {"namespace": "team"}, username="team", password="theirs")
        with_remote(repo.write({"root/team.yaml": unit + source + login + platform}))
        theirs.write({"images.yaml": objects})
        return found_in(repo, key, local_sources={"team/team": theirs.path})

    return of


@pytest.mark.parametrize(
    "objects",
    [
        image_automation(
            "a",
            "team",
            named("flux-system", namespace="flux-system"),
            git={"checkout": {"ref": {"branch": "main"}}},
        ),
        image_automation("a", "team", named("fleet")) + git_source("fleet", FLEET, "team"),
        image_automation("a", "flux-system"),
    ],
    ids=["the bootstrap's source", "its own source with no login", "the platform's namespace"],
)
def test_a_tenant_cannot_write_to_the_platforms_repository(tenant, objects):
    with tenant(objects) as (found, (error,)):
        assert found == []
    assert "not the tenant's own" in error


def test_a_tenant_adds_no_policy_to_another_namespace_and_gets_none(tenant):
    own = image_automation("a", "team", named("team"))
    platform = (
        image_automation()
        + image_repository("web", WEB)
        + image_policy("platforms", imageRepositoryRef={"name": "web"})
    )
    with tenant(own + image_policy("web"), platform=platform) as (found, (error,)):
        policies = {each.subject: [one.subject for one in each.policies] for each in found}
    assert policies == {
        "ImageUpdateAutomation/flux-system/all": ["ImagePolicy/flux-system/platforms"],
        "ImageUpdateAutomation/team/a": [],
    }
    assert "ImagePolicy/flux-system/web" in error


def test_a_tenant_has_its_own_login_and_keys_and_not_the_operators(tenant, age_key, tmp_path):
    own_key = AgeKey.generate(tmp_path / "team.agekey")
    text = app(f"image: {WEB}:1.0.0 {marker('web', 'team')}")
    files = Repository(tmp_path / "tip").write(
        {"theirs.yaml": own_key.encrypt(text), "copied.yaml": age_key.encrypt(text)}
    )
    objects = (
        image_automation("a", "team", named("team"))
        + image_repository("web", WEB, "team")
        + image_policy("web", "team")
    )
    keys = secret("sops", {"namespace": "team"}, **{"team.agekey": own_key.file.read_text()})
    decryption = {"provider": "sops", "secretRef": {"name": "sops"}}
    with tenant(objects, age_key, keys, decryption=decryption) as ((automation,), _):
        workspace = automation.open(FolderSnapshot(files.path))
        automation.update(workspace, lambda _: NEW)
    assert (automation.target.is_tenants, automation.target.login.password) == (True, b"theirs")
    assert list(workspace.changed()) == ["theirs.yaml"]
    assert [each.file for each in workspace.problems] == ["copied.yaml"]


def checked(repo, files, objects=""):
    objects = objects or POLICY + image_automation()
    found = findings(repo.write({"root/images.yaml": objects, **files}), "root")
    assert all(each.level == "warning" for each in found)
    return [each for each in places(found) if "image" in each[0] or each[0] == "not-honoured"]


def test_check_finds_an_unknown_marker_and_an_unused_policy(repo):
    text = app(f"a: b {marker('wbe')}", f"c: d {marker('wbe:tags')}", f"# e: f {marker('old')}")
    assert checked(repo, {"root/app.yaml": text}) == [
        ("unknown-image-policy", "root/app.yaml", 6),
        ("unknown-image-policy", "root/app.yaml", 7),
        ("unused-image-policy", "root/images.yaml", 11),
    ]
    assert checked(repo, {"root/app.yaml": APP}) == []


def test_check_is_silent_where_it_cannot_know(repo, age_key):
    assert checked(repo, {"root/app.yaml": age_key.encrypt(APP, "a.yaml", "--encrypted-regex=^data$")}) == []
    elsewhere = POLICY + image_automation(source=named("team")) + git_source("team", THEIRS, "flux-system")
    assert checked(repo, {"root/app.yaml": app(f"a: b {marker('theirs')}")}, elsewhere) == []
    assert checked(repo, {"root/app.yaml": config_map("app")}, POLICY) == []
    unread = kustomization("team", "./", sourceRef=named("team")) + git_source("team", THEIRS, "flux-system")
    assert (
        checked(repo, {"root/app.yaml": app(f"a: b {marker('theirs')}")}, image_automation() + unread) == []
    )


def test_check_lets_clusters_share_a_base_of_policies(repo):
    policies = "".join(image_policy(each, imageRepositoryRef={"name": "web"}) for each in ("a", "b", "c"))
    files = {"base/images.yaml": image_repository("web", WEB) + policies}
    for name in ("a", "b"):
        root = kustomization("flux-system", f"./clusters/{name}") + kustomization("base", "./base")
        files[f"clusters/{name}/flux-system/gotk-sync.yaml"] = root
        files[f"clusters/{name}/automation.yaml"] = image_automation(update={"path": f"clusters/{name}"})
        files[f"clusters/{name}/app.yaml"] = app(f"image: {WEB}:1.0.0 {marker(name)}")
    assert [(each.code, each.object) for each in findings(repo.write(files))] == [
        ("unused-image-policy", "ImagePolicy/flux-system/c")
    ]


def test_an_automation_for_another_cluster_is_named(repo):
    unit = kustomization("far", "./far", kubeConfig={"secretRef": {"name": "far"}})
    found = findings(repo.write({"root/unit.yaml": unit, "far/images.yaml": image_automation()}), "root")
    assert [each.message for each in found if each.file == "far/images.yaml"] == [
        "not honoured: the agent acts only on the image automation that the hub declares"
    ]


def test_the_source_that_fluxs_operator_makes_is_the_synced_one(repo):
    sync = {"kind": "GitRepository", "name": "fleet", "url": FLEET, "ref": "refs/heads/main", "path": "root"}
    spec = {
        "distribution": {"version": "2.x", "registry": "ghcr.io/fluxcd"},
        "sync": sync | {"pullSecret": "git"},
    }
    instance = manifest("fluxcd.controlplane.io/v1", "FluxInstance", "flux", FLUX_SYSTEM, spec=spec)
    with_remote(repo.write({"root/all.yaml": instance + image_automation(source=named("fleet"))}))
    with found_in(repo) as (found, errors):
        assert (errors, [(each.target.url, each.target.branch) for each in found]) == ([], [(None, "main")])
