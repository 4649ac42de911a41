import json
import shutil
from pathlib import Path

import pytest
import yaml

from keyhaul.demo import KEYS, example
from keyhaul.dialects.fluxv1.patch import patched
from keyhaul.masking.shown import masked
from keyhaul.model import ObjectId
from keyhaul.yamlio.objects import dump_yaml
from tests.support.cluster import eventually
from tests.support.command import keyhaul
from tests.support.keys import SECRET_DATA
from tests.support.kustomize import CANARY, Hidden, kustomization, write_encrypted
from tests.support.manifests import config_map, manifest, secret, widget, workload
from tests.support.rendering import bodies, failure, names, rendered
from tests.support.tools import call

SECRETS = {
    "a.enc.yaml": Hidden(secret("a", password=CANARY) + config_map("a2", password=CANARY), SECRET_DATA),
    "b.enc.yaml": Hidden(secret("b", password=CANARY)),
}


def flux_yaml(*commands, **patch):
    generators = [each if isinstance(each, dict) else {"command": each} for each in commands]
    return {
        ".flux.yaml": yaml.safe_dump(
            {"version": 1, "patchUpdated" if patch else "commandUpdated": {"generators": generators, **patch}}
        )
    }


def generated(repo, *paths, **options):
    return rendered(repo, *paths, manifest_generation=True, **options)


def test_commands_run_only_with_the_flag(repo, tmp_path):
    repo.write(flux_yaml(f"touch {tmp_path}/ran; cat a.yaml") | {"a.yaml": config_map("a")})
    assert "--manifest-generation" in keyhaul("render", repo.path, status=1).err
    assert not (tmp_path / "ran").exists()
    assert "name: a" in keyhaul("render", repo.path, "--manifest-generation").out


def test_the_nearest_file_above_the_path_wins_and_commands_run_in_the_path(repo):
    repo.write(
        flux_yaml("cat only.yaml")
        | {
            f"{folder}/{name}.yaml": config_map(f"{folder[-1]}-{name}")
            for folder in ("a", "scanned/b")
            for name in ("only", "other")
        }
    )
    repo.write(
        {
            "scanned/.flux.yaml": "version: 1\nscanForFiles: {}\n",
            "scanned/b/deeper/.flux.yaml": flux_yaml("exit 1")[".flux.yaml"],
        }
    )
    assert names(generated(repo, "a")) == ["a-only"]
    assert (
        names(rendered(repo, "scanned/b"))
        == names(rendered(repo, "scanned/.flux.yaml"))
        == ["b-only", "b-other"]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scanForFiles: {}", "the field version is missing"),
        ("version: 1", "exactly one of"),
        ("version: 1\nscanForFiles: {}\ncommandUpdated: {generators: []}", "exactly one of"),
        ("version: 1\ncommandUpdated: {generators: [], patchFile: x}", "there is no field patchFile"),
        ("version: 1\ncommandUpdated: {generators: [{command: x, timeout: soon}]}", "not a duration"),
    ],
)
def test_an_invalid_file_is_named(repo, text, message):
    assert message in failure(generated(repo.write({".flux.yaml": text})))


@pytest.mark.parametrize(
    "commands",
    [
        ["kustomize build .", "cat *.enc.yaml"],
        ["kustomize build . && cat *.enc.yaml"],
        ["cat a.enc.yaml; kustomize build .; cat b.enc.yaml"],
        [
            "for file in *.enc.yaml; do echo ---; sed 's/^sops:/# moved\\nsops:/' $file; done",
            "kustomize build .",
        ],
    ],
)
def test_output_may_mix_clear_manifests_and_whole_encrypted_files(repo, age_key, commands):
    clear = {"kustomization.yaml": kustomization(resources=["web.yaml"]), "web.yaml": workload("web")}
    result = generated(write_encrypted(repo, age_key, flux_yaml(*commands) | SECRETS | clear), key=age_key)
    assert sorted(names(result)) == ["a", "a2", "b", "web"]
    assert dump_yaml(bodies(result)).count(CANARY) == 3
    assert CANARY not in dump_yaml(map(masked, result.manifests))


def test_an_encrypted_file_that_a_command_changed_is_refused(repo, age_key):
    files = (
        flux_yaml("kustomize build .")
        | SECRETS
        | {"kustomization.yaml": kustomization(resources=["a.enc.yaml"], namespace="x")}
    )
    assert "a command changed an encrypted file" in failure(
        generated(write_encrypted(repo, age_key, files), key=age_key)
    )


@pytest.mark.parametrize(
    "command", ["sops -d a.enc.yaml", "cat a.enc.yaml | sops decrypt --filename-override x.yaml"]
)
def test_a_commands_own_sops_gets_our_keys_and_its_values_stay_masked(repo, age_key, command):
    result = generated(write_encrypted(repo, age_key, flux_yaml(command) | SECRETS), key=age_key)
    assert bodies(result)[1]["data"] == {"password": CANARY}
    assert CANARY not in dump_yaml(map(masked, result.manifests))
    message = failure(generated(repo.write(flux_yaml(f"{command} >&2; exit 3")), key=age_key))
    assert "command 1 exited with status 3" in message
    assert CANARY not in message


def test_commands_work_in_a_private_copy_where_git_secret_files_are_revealed(repo, tmp_path):
    with example() as folder:
        shutil.copytree(folder, repo.path, dirs_exist_ok=True)
    repo.write(
        flux_yaml(
            f"pwd > {tmp_path}/where; rm namespace.yaml; cat shop/web.yaml shop/mail.yaml",
            "sops -d shop/payments.yaml",
        )
    )
    before = sorted(repo.path.rglob("*"))
    assert [body.get("stringData") for body in bodies(generated(repo, key=KEYS))] == [
        None,
        {"password": "demo-mail-password"},
        {"api-key": "demo-payments-key"},
    ]
    assert sorted(repo.path.rglob("*")) == before
    assert not Path((tmp_path / "where").read_text().strip()).exists()
    assert "shop/mail.yaml: no key opens" in failure(generated(repo))


def test_the_deadline_stops_a_command_and_its_children(repo, tmp_path):
    repo.write(flux_yaml({"command": f"sleep 600 & echo $! > {tmp_path}/child; wait", "timeout": "1s"}))
    assert "command 1 did not finish within 1 s" in failure(generated(repo))
    status = Path("/proc", (tmp_path / "child").read_text().strip(), "stat")
    eventually(lambda: not status.exists() or " Z " in status.read_text())


def test_output_that_is_no_manifest_is_an_error(repo):
    assert "part of its output is not a manifest" in failure(
        generated(repo.write(flux_yaml("echo building")))
    )


def containers(*items, **directives):
    return {"spec": {"template": {"spec": {"containers": list(items), **directives}}}}


BASE = manifest(
    "apps/v1",
    "Deployment",
    "web",
    {"annotations": {"a": "1", "b": "2"}},
    **containers(
        {"name": "one", "image": "1", "args": ["a"]},
        {
            "name": "two",
            "image": "1",
            "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
            "ports": [{"containerPort": 80}],
        },
        {"name": "three", "image": "1"},
    ),
)


@pytest.mark.parametrize(
    "patch",
    [
        {"metadata": {"annotations": {"a": None, "c": "3"}}},
        containers(
            {"name": "two", "image": "2", "env": [{"name": "B", "value": "3"}, {"name": "C", "value": "4"}]}
        ),
        containers(
            {"name": "three", "image": "2"},
            **{"$setElementOrder/containers": [{"name": "one"}, {"name": "two"}, {"name": "three"}]},
        ),
        containers({"name": "three", "image": "2"}, {"name": "one", "args": ["b"]}),
        containers(
            {"name": "new", "image": "1"}, {"name": "two", "ports": [{"containerPort": 80, "name": "http"}]}
        ),
        containers({"name": "two", "$patch": "delete"}),
        containers({"name": "only", "image": "1"}, {"$patch": "replace"}),
    ],
)
def test_patches_merge_as_kubectl_merges_them(repo, patch):
    head = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", **patch.get("metadata", {})},
    }
    repo.write(
        flux_yaml("cat web.yaml", patchFile="patch.yaml")
        | {"web.yaml": BASE, "patch.yaml": json.dumps(patch | head)}
    )
    expected = call(
        "kubectl", "patch", "--local", "-f", "-", "-o", "json", "-p", json.dumps(patch), stdin=BASE.encode()
    )
    assert bodies(generated(repo)) == [json.loads(expected)]


def test_the_patch_file_may_be_missing_or_encrypted_but_must_match(repo, age_key):
    repo.write(flux_yaml("cat w.yaml", patchFile="patch.yaml") | {"w.yaml": widget("example.com")})
    assert names(generated(repo)) == ["widget"]
    write_encrypted(
        repo,
        age_key,
        {
            "patch.yaml": Hidden(
                manifest("example.com/v1", "Widget", "widget", spec={"env": [CANARY]}),
                ("--encrypted-regex", "spec"),
            )
        },
    )
    (result,) = generated(repo, key=age_key).manifests
    assert (result.body["spec"], masked(result)["spec"]) == (
        {"size": 1, "env": [CANARY]},
        {"size": 1, "env": ["<masked>"]},
    )
    assert "patch.yaml: ConfigMap/other: no generated object matches" in failure(
        generated(repo.write({"patch.yaml": config_map("other")}))
    )


def test_a_patch_replaces_what_should_have_been_a_list():
    patch = {"spec": {"volumes": [{"name": "a"}]}}
    assert patched(ObjectId("", "Pod", "", "p"), {"spec": {"volumes": 5}}, patch) == patch
