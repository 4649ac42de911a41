"""Input that is small in bytes and large in memory is refused, whichever way it comes."""

import json
import subprocess

import pytest

from keyhaul import limits
from keyhaul.build.builds import Builds
from keyhaul.build.context import RenderSettings
from keyhaul.build.kustomize import build
from keyhaul.errors import SetupError
from keyhaul.memo import Memo
from keyhaul.secrets.opener import Opener
from keyhaul.tree.whole import render_whole
from tests.robustness.memory import MemorySnapshot, render_files
from tests.support import argo, flux, helm
from tests.support.command import KEYHAUL
from tests.support.kustomize import kustomization, under
from tests.support.manifests import config_map, secret

IN_A_FILE, IN_A_RENDER = "it holds more than 20,000 values", "together with all else that was read"
HEAD = "apiVersion: example.org/v1\nkind: Widget\nmetadata: {name: NAME}\n"


def dense(count, item="[]", name="w"):
    return f"{HEAD.replace('NAME', name)}spec: [{','.join([item] * count)}]\n"


@pytest.fixture
def lowered(monkeypatch):
    monkeypatch.setenv(limits.VALUES_VARIABLE, "60000")


def refusals(result):
    assert {error.code for error in result.errors} <= {"limit"}, result.errors
    return [error.message for error in result.errors]


def test_twelve_megabytes_of_empty_lists_are_refused_in_little_memory(repo):
    repo.write({"a.yaml": dense(4 * 2**20)})
    capped = ["/bin/sh", "-c", f'ulimit -d {300 * 1024} && exec "$@"', "sh", *KEYHAUL]
    done = subprocess.run([*capped, "render", repo.path], capture_output=True, text=True, check=False)
    assert (done.returncode, "a.yaml: it holds more than 1,000,000 values" in done.stderr) == (1, True)


AS_JSON = {"apiVersion": "example.org/v1", "kind": "Widget", "metadata": {"name": "w"}}
FORMS = {
    "lists": lambda count: {"a.yaml": dense(count)},
    "maps": lambda count: {"a.yaml": dense(count, "{}")},
    "scalars": lambda count: {"a.yaml": dense(count, "0")},
    "documents": lambda count: {"a.yaml": "---\n" * (count // 11) + config_map("a")},
    "JSON": lambda count: {"a.json": json.dumps(AS_JSON | {"spec": [{}] * count, "text": '[\\"' * 30_000})},
    "built in process": lambda count: {"a.yaml": dense(count), "kustomization.yaml": "resources: [a.yaml]"},
    "several files of one build": lambda count: {
        **{f"{name}.yaml": dense(count // 2, name=name) for name in "ab"},
        "kustomization.yaml": kustomization(resources=["a.yaml", "b.yaml"], namePrefix="p-"),
    },
}


@pytest.mark.usefixtures("lowered")
@pytest.mark.parametrize("form", FORMS)
def test_one_file(keyring, monkeypatch, form):
    assert refusals(render_files(under("root", FORMS[form](19_000)), keyring)) == []
    monkeypatch.setattr(build, "run", None)  # kustomize would need the memory too
    assert refusals(render_files(under("root", FORMS[form](21_000)), keyring)) == [IN_A_FILE]


@pytest.mark.usefixtures("lowered")
@pytest.mark.parametrize(
    ("name", "text", "more"),
    [
        ("a.yaml", secret("a", a="1"), f"more: [{'[],' * 21_000}]\n"),
        ("a.yaml", secret("a", a="1"), "#\n" * 21_000),
        ("a.env", "A=1\n", "a=\n" * 21_000),
        ("a.ini", "[a]\nb=1\n", "a=\n" * 21_000),
    ],
    ids=["YAML", "comments", "dotenv", "INI"],
)
def test_a_sops_file(keyring, age_key, name, text, more):
    made = kustomization(secretGenerator=[{"name": "a", "files": [name]}])
    files = {name: age_key.encrypt(text, name) + more.encode(), "kustomization.yaml": made}
    assert refusals(render_files(under("root", files), keyring)) == [IN_A_FILE]


@pytest.mark.usefixtures("lowered")
@pytest.mark.parametrize(
    "app",
    [
        helm.chart_files() | {"templates/a.yaml": HEAD + 'spec: [{{ repeat 21000 "[]," }}]\n'},
        {"a.jsonnet": f"{json.dumps(AS_JSON)} + {{spec: std.makeArray(21000, function(i) [])}}"},
    ],
    ids=["helm", "Jsonnet"],
)
def test_what_a_program_prints(keyring, app):
    assert refusals(render_files(under("app", app) | {"root/a.yaml": argo.application()}, keyring)) == [
        IN_A_FILE
    ]


@pytest.mark.parametrize(
    "text",
    [dense(1000), dense(0).replace("[]", f"[&a [{'0,' * 200}], *a, *a, *a, *a]")],
    ids=["written", "by aliases"],
)
def test_a_document_that_kustomize_would_need_too_much_for(keyring, monkeypatch, text):
    files = under("root", {"a.yaml": text, "kustomization.yaml": "{resources: [a.yaml], namePrefix: p-}"})
    monkeypatch.setattr(limits, "KUSTOMIZE_DOCUMENT_VALUES", 1100)
    assert refusals(render_files(files, keyring)) == []
    monkeypatch.setattr(limits, "KUSTOMIZE_DOCUMENT_VALUES", 1000)
    assert refusals(render_files(files, keyring)) == [
        "one of its documents holds more than 1,000 values, which is too many for kustomize"
    ]


@pytest.mark.usefixtures("lowered")
@pytest.mark.parametrize(
    ("texts", "most", "file"),
    [
        ([dense(1), dense(1000)], 1000, "root/1.yaml"),
        ([dense(1), dense(21_000)], 30_000, "root/1.yaml"),
        ([dense(8000)] * 3, 30_000, "root/kustomization.yaml"),
    ],
    ids=["a document", "a file", "all together"],
)
def test_a_refused_build_names_the_file_to_split(keyring, monkeypatch, texts, most, file):
    monkeypatch.setattr(limits, "KUSTOMIZE_DOCUMENT_VALUES", most)
    files = {f"{number}.yaml": text for number, text in enumerate(texts)}
    files["kustomization.yaml"] = json.dumps({"resources": list(files), "namePrefix": "p-"})
    errors = render_files(under("root", files), keyring).errors
    assert [(each.code, each.file) for each in errors] == [("limit", file)]


def units(count, *, built=False):
    files = {"root/small.yaml": flux.kustomization("small", "small"), "small/a.yaml": config_map("a")}
    for name in (f"u{number}" for number in range(count)):
        files |= {
            f"root/{name}.yaml": flux.kustomization(name, name),
            f"{name}/a.yaml": dense(18_000, name=name),
        }
        files |= {f"{name}/kustomization.yaml": "resources: [a.yaml]"} if built else {}
    return files


def check_three_large_units_and_the_small_one(result, refused):
    assert [message.partition(",")[0] for message in refusals(result)] == [IN_A_RENDER] * refused
    kinds = [each.id.kind for each in result.manifests]
    assert (kinds.count("Widget"), kinds.count("ConfigMap")) == (3, 1)


@pytest.mark.usefixtures("lowered")
@pytest.mark.parametrize("built", [False, True])
def test_many_units_fill_a_render_and_a_small_one_still_passes(keyring, built):
    check_three_large_units_and_the_small_one(render_files(units(8, built=built), keyring), 5)


@pytest.mark.usefixtures("lowered")
def test_many_small_files(keyring):
    files = {f"root/{number}.yaml": dense(5000, name=f"w{number}") for number in range(20)}
    assert [message.partition(",")[0] for message in refusals(render_files(files, keyring))] == [
        IN_A_RENDER
    ] * 5


@pytest.mark.usefixtures("lowered")
def test_the_builds_that_an_agent_keeps_count_once_in_each_render(keyring):
    builds, opener = Builds(lambda: None, patience=600), Opener(keyring, memo=Memo())

    def render(count):
        opener.memo.new_pass()
        builds.begin_render()
        result = render_whole(MemorySnapshot(units(count)), opener, ["root"], RenderSettings(), builds=builds)
        builds.end_render(awaits_any=False)
        return result

    for count, refused in ((3, 0), (3, 0), (4, 1), (3, 0)):
        check_three_large_units_and_the_small_one(render(count), refused)


def test_a_limit_that_is_no_number(monkeypatch):
    monkeypatch.setenv(limits.VALUES_VARIABLE, "6M")
    with pytest.raises(SetupError, match="KEYHAUL_MAX_VALUES must be a whole number"):
        limits.render_values()
