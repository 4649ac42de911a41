"""Flux v1's annotations: which images they name, and where a new tag is written."""

import json
from base64 import b64encode
from types import SimpleNamespace

import pytest
import yaml

from keyhaul.build.context import RenderSettings
from keyhaul.dialects.paths import render
from keyhaul.errors import KeyhaulError, RejectedError
from keyhaul.images.automation import Scene
from keyhaul.images.choosing import Built, by_build_time, rank
from keyhaul.images.fluxd_settings import FluxdImages
from keyhaul.images.fluxv1.automations import automations
from keyhaul.images.model import Image
from keyhaul.images.settings import ImageSettings
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.download import basic
from keyhaul.source.open import open_source
from tests.support.git_crypt import KEY_FILES, crypted
from tests.support.repository import Repository
from tests.support.tools import call

AUTOMATED = {"fluxcd.io/automated": "true"}
CANARY = "canary-7f3a9c"
SECRET = f"apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\nstringData: {{password: {CANARY}}}\n"


def workload(name="web", annotations=AUTOMATED, kind="Deployment", **pod):
    pod = {"containers": [{"name": "app", "image": f"r.test/{name}:1.0"}]} | pod
    spec = {"template": {"spec": pod}}
    return yaml.safe_dump(
        {
            "apiVersion": "batch/v1" if kind == "CronJob" else "apps/v1",
            "kind": kind,
            "metadata": {"name": name, "annotations": annotations},
            "spec": {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec,
        }
    )


def release(values, annotations=None):
    metadata = {"name": "web", "annotations": AUTOMATED | (annotations or {})}
    body = {"apiVersion": "helm.fluxcd.io/v1", "kind": "HelmRelease", "metadata": metadata}
    return yaml.safe_dump(body | {"spec": {"values": values}})


def flux_yaml(generator, *updaters, **patch):
    form = {"generators": [{"command": generator}]} | patch
    form |= {"updaters": [{"containerImage": {"command": each}} for each in updaters]} if updaters else {}
    return {".flux.yaml": yaml.safe_dump({"version": 1, "patchUpdated" if patch else "commandUpdated": form})}


@pytest.fixture
def update(repo, age_key):
    """Offers every image the tag 2.0. With `tip`, the branch has moved on since the render."""

    def update(files, *paths, flags=FluxdImages(), tip=None, cluster=None):  # noqa: B008
        snapshot = open_source(str(repo.write(files).path))
        with Keyring([age_key.file, KEY_FILES["default"]]) as keyring:
            rendered = render(snapshot, Opener(keyring), paths, RenderSettings(manifest_generation=True))
            assert [str(each) for each in rendered.errors] == []
            found = list(automations(Scene(rendered, ImageSettings(fluxd=flags), cluster=cluster)))
            errors = [str(each) for each in found if isinstance(each, KeyhaulError)]
            if len(errors) == len(found):
                return SimpleNamespace(places=[], problems=errors)
            automation = found[-1]
            workspace = automation.open(open_source(str(tip.path)) if tip else snapshot)
            places = automation.places(workspace)
            changes = automation.update(workspace, lambda place: Image("ignored", "2.0"))
            return SimpleNamespace(
                places=places,
                written={path: data.decode("latin-1") for path, data in workspace.changed().items()},
                problems=errors + [" ".join([str(each), *each.details]) for each in workspace.problems],
                message=changes and automation.message(changes),
            )

    return update


def bumped(text):
    return text.replace(":1.0", ":2.0")


def decrypted(text, key):
    arguments = ("decrypt", "--filename-override", "a.yaml")
    return call("sops", *arguments, stdin=text.encode(), env={"SOPS_AGE_KEY_FILE": str(key.file)}).decode()


def test_annotations_count_only_in_fluxds_place(update):
    assert update({"a.yaml": workload()}, flags=None).places == []
    listed = update({}, flags=FluxdImages(is_in_charge=False))
    assert ("--git-url" in listed.places[0].frozen, listed.written) == (True, {})
    assert update({}, flags=FluxdImages(namespaces=frozenset(["other"]))).places == []


def test_every_kind_is_updated_and_nothing_else_in_its_file(update):
    init = [{"name": "init", "image": "r.test/init:1.0"}]
    kinds = {"a": "Deployment", "b": "DaemonSet", "c": "StatefulSet", "d": "CronJob"}
    text = "# kept\n" + "---\n".join(workload(n, kind=k, initContainers=init) for n, k in kinds.items())
    item = yaml.safe_load(workload("e", {"flux.weave.works/automated": "true"}))
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": [item]})
    files = {"a.yaml": text, "b.json": listed, "c.yaml": workload("f", {"fluxcd.io/automated": "false"})}
    result = update(files, flags=FluxdImages(message_suffix="\n\n[ci skip]"))
    assert result.written == {"a.yaml": bumped(text), "b.json": bumped(listed)}
    lines = "".join(f" - r.test/{name}:2.0\n" for name in (*"abcde", "init"))
    assert result.message == f"Auto-release multiple (6) images\n\n{lines}\n\n[ci skip]"


@pytest.mark.parametrize(
    ("text", "flags", "reason"),
    [
        (workload(annotations=AUTOMATED | {"flux.weave.works/locked": "true"}), {}, "locked"),
        (workload(annotations=AUTOMATED | {"fluxcd.io/ignore": "true"}), {}, "ignore"),
        (workload().replace(":1.0", ":1.0@sha256:00"), {}, "digest"),
        (workload().replace("r.test", "k8s.gcr.io"), {}, "--registry-exclude-image"),
        (workload().replace("r.test/", ""), {"excluded": ("index.docker.io/library/*",)}, "exclude-image"),
        (workload(), {"included": ("other.test/*",)}, "--registry-include-image"),
        (workload().replace("r.test", "602401143452.dkr.ecr.eu-west-1.amazonaws.com"), {}, "account"),
        (release({"image": {"repository": "r.test/web", "tag": 1.1}}), {}, "quotes"),
        (release({"image": {"repository": "r.test/web", "tag": ""}}), {}, "no tag"),
    ],
    ids=range(9),
)
def test_what_is_listed_and_left_alone(update, text, flags, reason):
    result = update({"a.yaml": text}, flags=FluxdImages(**flags))
    assert reason in result.places[0].frozen
    assert (result.written, result.problems) == ({}, [])


@pytest.mark.parametrize(
    ("values", "annotations", "name"),
    [
        ({"image": "r.test/web:1.0"}, {}, "chart-image"),
        ({"image": "r.test/web", "tag": "1.0"}, {}, "chart-image"),
        ({"db": {"registry": "r.test", "image": "web:1.0"}}, {}, "db"),
        ({"db": {"image": {"registry": "r.test", "repository": "web", "tag": "1.0"}}}, {}, "db"),
        (
            {"a": {"b": {"host": "r.test", "name": "web", "version": "1.0"}}},
            {
                "registry.fluxcd.io/x": "a.b.host",
                "repository.fluxcd.io/x": "a.b.name",
                "tag.fluxcd.io/x": "a.b.version",
            },
            "x",
        ),
    ],
)
def test_images_in_a_releases_values(update, values, annotations, name):
    text = release(values, annotations | {f"filter.fluxcd.io/{name}": "semver:>0"})
    result = update({"a.yaml": text})
    assert [(each.policy.rule.constraint, str(each.current)) for each in result.places] == [
        (">0", "r.test/web:1.0")
    ]
    assert result.written == {"a.yaml": text.replace("1.0", "2.0")}
    assert result.message == "Auto-release r.test/web:2.0"


def test_a_mapping_that_finds_nothing_is_reported(update):
    (problem,) = update({"a.yaml": release({}, {"repository.fluxcd.io/x": "a.b"})}).problems
    assert "the image x name a value that is missing" in problem


def test_an_encrypted_tag_stays_encrypted_and_out_of_the_message(update, age_key):
    result = update({"a.yaml": age_key.encrypt(release({"image": "r.test/web:1.0"}))})
    assert "r.test" not in result.written["a.yaml"] + result.places[0].policy.repository.subject
    assert "image: r.test/web:2.0" in decrypted(result.written["a.yaml"], age_key)
    assert result.message == "Auto-release an image of HelmRelease/default/web"


def test_a_later_tip_has_the_last_word(update, tmp_path):
    locked = workload("b", AUTOMATED | {"fluxcd.io/locked": "true"})
    narrowed = workload("c", AUTOMATED | {"fluxcd.io/tag.app": "1.*"})
    tip = Repository(tmp_path / "tip").write(
        {"moved.yaml": workload("a"), "b.yaml": locked, "c.yaml": narrowed}
    )
    result = update({f"{name}.yaml": workload(name) for name in "abc"}, tip=tip)
    assert result.written == {"moved.yaml": bumped(workload("a"))}


def test_a_kustomization_never_edits_a_base_outside_the_path(update):
    files = {
        "base/kustomization.yaml": "resources: [a.yaml]\n",
        "base/a.yaml": workload("a"),
        "prod/kustomization.yaml": "resources: [../base, b.yaml]\n",
        "prod/b.yaml": workload("b"),
    }
    result = update(files, "prod")
    assert result.written.pop("prod/b.yaml") == bumped(workload("b"))
    assert {path: yaml.safe_load(text)["images"] for path, text in result.written.items()} == {
        "prod/kustomization.yaml": [{"name": "r.test/a", "newTag": "2.0"}]
    }


def test_an_update_that_would_move_a_locked_image_is_refused_alone(update):
    locked = workload("b", {"fluxcd.io/locked": "true"}).replace("r.test/b", "r.test/a")
    files = {"a.yaml": workload("a"), "b.yaml": locked, "c.yaml": workload("c")}
    images = "images: [{name: r.test/a, newTag: '1.0'}]\n"
    result = update(files | {"kustomization.yaml": f"resources: [a.yaml, b.yaml, c.yaml]\n{images}"})
    assert result.written == {"c.yaml": bumped(workload("c"))}
    assert ["also change an image of Deployment/b" in each for each in result.problems] == [True]


def test_a_patch_file_is_made_and_then_kept_up(update):
    containers = [{"name": name, "image": f"r.test/{name}:1.0"} for name in "ab"]
    text = workload(containers=containers) + "---\n" + release({"db": {"image": "r.test/db", "tag": "1.0"}})
    result = update(flux_yaml("cat a.yaml", patchFile="patch.yaml") | {"a.yaml": text})
    assert (list(result.written), result.problems) == (["patch.yaml"], [])
    of_workload, of_release = yaml.safe_load_all(result.written["patch.yaml"])
    assert of_workload["spec"]["template"]["spec"] == {
        "$setElementOrder/containers": [{"name": "a"}, {"name": "b"}],
        "containers": [{"name": name, "image": f"r.test/{name}:2.0"} for name in "ab"],
    }
    assert of_release["spec"] == {"values": {"db": {"tag": "2.0"}}}
    newest = "# kept\n" + result.written["patch.yaml"]
    assert update({"patch.yaml": newest.replace("2.0", "1.5")}).written == {"patch.yaml": newest}


def test_an_encrypted_image_is_not_written_to_a_clear_patch_file(update, age_key):
    result = update(flux_yaml("cat a.yaml", patchFile="patch.yaml") | {"a.yaml": age_key.encrypt(workload())})
    assert result.written == {}
    assert ["encrypted image in clear" in each for each in result.problems] == [True]


def test_updaters_get_fluxds_variables(update):
    words = "$FLUX_WORKLOAD $FLUX_WL_NS $FLUX_WL_KIND $FLUX_WL_NAME $FLUX_CONTAINER"
    commands = (
        'sed -i "s|$FLUX_IMG:.*|$FLUX_IMG:$FLUX_TAG|" a.yaml',
        f'echo "# {words}" >>a.yaml; touch litter',
    )
    result = update(flux_yaml("cat a.yaml", *commands) | {"a.yaml": workload()})
    assert result.written == {
        "a.yaml": bumped(workload()) + "# default:deployment/web default deployment web app\n"
    }


def test_nothing_that_an_updater_decrypts_is_committed(update, age_key):
    updater = (
        "sops -d s.yaml | rev >new.txt; sops -d s.yaml >>old.txt; sops -d -i s.yaml; echo $FLUX_TAG >tag"
    )
    generator = 'sed "s/:1.0/:$(cat tag || echo 1.0)/" a.yaml'
    files = {"a.yaml": workload(), "old.txt": "", "s.yaml": age_key.encrypt(SECRET)}
    assert update(flux_yaml(generator, updater) | files).written == {"tag": "2.0\n"}


def test_a_tag_that_an_updater_sets_in_a_decrypted_file_is_encrypted(update, age_key):
    updater = "sops -d -i a.yaml; sed -i s/:1.0/:$FLUX_TAG/ a.yaml"
    result = update(flux_yaml("cat a.yaml", updater) | {"a.yaml": age_key.encrypt(workload())})
    assert "r.test" not in result.written["a.yaml"]
    assert yaml.safe_load(decrypted(result.written["a.yaml"], age_key)) == yaml.safe_load(bumped(workload()))


@pytest.mark.parametrize(
    ("updaters", "cause"),
    [
        ((), "no updater for images"),
        (("true",), "changes no file"),
        (("echo '#' >>a.yaml",), "would not reach"),
        (("sops -d s.yaml >&2; exit 3",), "updater 1 exited with status 3"),
    ],
)
def test_updaters_that_do_not_work_are_reported(update, age_key, updaters, cause):
    result = update(
        flux_yaml("cat a.yaml", *updaters) | {"a.yaml": workload(), "s.yaml": age_key.encrypt(SECRET)}
    )
    (problem,) = result.problems
    assert (cause in problem, CANARY in problem, result.written) == (True, False, {})


@pytest.mark.parametrize(
    ("annotations", "allowed"),
    [
        ({}, "1.2 1.3.0 main-1 mainx1 v2.0.0"),
        ({"fluxcd.io/tag.app": "main-*", "fluxcd.io/tag_all": "v*"}, "main-1"),
        ({"flux.weave.works/tag.app": "glob:main.1"}, ""),
        ({"fluxcd.io/tag.other": "main-*", "fluxcd.io/tag_all": "v*"}, "v2.0.0"),
        ({"filter.fluxcd.io/app": "regexp:ain.1|test"}, "main-1 mainx1"),
        ({"fluxcd.io/tag.app": "regex:^v"}, "v2.0.0"),
        ({"fluxcd.io/tag.app": "semver:^1"}, "1.2 1.3.0"),
        ({"fluxcd.io/tag.app": "latest"}, "latest"),
    ],
)
def test_filters(update, annotations, allowed):
    (place,) = update(
        {"a.yaml": workload(annotations=AUTOMATED | annotations | {"fluxcd.io/locked": "true"})}
    ).places
    tags = ("1.2", "1.3.0", "latest", "main-1", "mainx1", "v2.0.0")
    assert sorted(rank(place.policy.rule, tags).tags) == allowed.split()


def test_logins_come_from_the_pod_its_account_and_the_operator(update, tmp_path):
    def config(host):
        return json.dumps({"auths": {host: {"auth": b64encode(f"{host}:word".encode()).decode()}}})

    def named(kind, name, **fields):
        return json.dumps({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields})

    hosts = ("pod.test", "account.test", "operator.test")
    (tmp_path / "config.json").write_text(config("operator.test"))
    files = {
        f"{each}.json": named("Secret", each, stringData={".dockerconfigjson": config(each)})
        for each in hosts[:2]
    }
    files["account.json"] = named("ServiceAccount", "runner", imagePullSecrets=[{"name": "account.test"}])
    files["a.yaml"] = workload(
        containers=[{"name": each[:3], "image": f"{each}/web:2.0"} for each in hosts],
        serviceAccountName="runner",
        imagePullSecrets=[{"name": "pod.test"}, {"name": "missing"}],
    )
    places = update(files, flags=FluxdImages(docker_config=tmp_path / "config.json")).places
    logins = [each.policy.repository.login.server(each.current.name).login for each in places]
    assert logins == [basic(each, "word") for each in hosts]


def test_an_account_that_cannot_be_read_stops_no_image(update):
    def refusing(object_id):
        raise RejectedError("forbidden")

    assert update({"a.yaml": workload()}, cluster=refusing).written == {"a.yaml": bumped(workload())}


def test_an_updater_commits_git_crypts_files_only_encrypted(update):
    updater = "cp a.yaml copy.txt; cp a.yaml new.yaml; sed -i s/:1.0/:$FLUX_TAG/ a.yaml"
    files = {".gitattributes": "[an]*.yaml filter=git-crypt\n", "a.yaml": crypted(workload())}
    result = update(flux_yaml("cat a.yaml", updater) | files)
    assert result.written == {"a.yaml": crypted(bumped(workload())).decode("latin-1")}


def test_an_encrypted_patch_file_takes_a_further_container(update, age_key):
    containers = [{"name": name, "image": f"r.test/{name}:1.0"} for name in "ab"]
    files = {"a.yaml": workload(containers=containers)}
    files["patch.yaml"] = age_key.encrypt(workload(containers=containers[1:]))
    result = update(flux_yaml("cat a.yaml", patchFile="patch.yaml") | files)
    assert result.problems == []
    assert "r.test" not in result.written["patch.yaml"]
    pod = yaml.safe_load(decrypted(result.written["patch.yaml"], age_key))["spec"]["template"]["spec"]
    assert [each["image"] for each in pod["containers"]] == ["r.test/b:2.0", "r.test/a:2.0"]
    assert pod["$setElementOrder/containers"] == [{"name": "a"}, {"name": "b"}]


@pytest.mark.parametrize(("name", "order"), [("fluxcd/web", ("b", "a", "c")), ("other/web", ("a", "c", "b"))])
def test_labels_date_only_the_images_that_the_flag_names(update, name, order):
    (place,) = update({"a.yaml": workload().replace("r.test/web:1.0", f"{name}:2.0")}).places
    builds = {"a": [Built("", 2)], "b": [Built("", 1, labelled=3)], "c": [Built("", 2)]}
    assert by_build_time(place.policy.rule, builds).tags == order
