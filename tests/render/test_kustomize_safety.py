"""A build reads nothing outside the repository, runs none of its code, and leaves no plaintext."""

import base64
import os
import shutil
import subprocess

import pytest

from tests.support.cluster import eventually
from tests.support.command import KEYHAUL, keyhaul
from tests.support.keys import SECRET_DATA
from tests.support.kustomize import CANARY, CHART, Hidden, kustomization, under, write_encrypted
from tests.support.manifests import annotated, config_map, manifest, secret
from tests.support.rendering import bodies, failure, names, rendered
from tests.support.repository import Repository

APP = {
    "kustomization.yaml": kustomization(
        resources=["s.yaml"], helmCharts=[{"name": "app", "releaseName": "r", "valuesFile": "v.yaml"}]
    ),
    "s.yaml": Hidden(secret("s", password=CANARY), SECRET_DATA),
    "v.yaml": Hidden(f"password: {CANARY}"),
    "unused.yaml": config_map("unused"),
    **under("charts/app", CHART),
}


@pytest.fixture
def staging(tmp_path, monkeypatch):
    for variable in ("KEYHAUL_STAGING_DIR", "TMPDIR"):
        (tmp_path / variable).mkdir()
        monkeypatch.setenv(variable, str(tmp_path / variable))
    return tmp_path / "KEYHAUL_STAGING_DIR"


@pytest.fixture
def before_kustomize(tmp_path, monkeypatch):
    """Has some shell code run ahead of the real kustomize."""
    real, wrapper = shutil.which("kustomize"), tmp_path / "bin/kustomize"
    wrapper.parent.mkdir()
    monkeypatch.setenv("PATH", f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}")

    def install(code):
        wrapper.write_text(f'#!/bin/sh\n{code}\nexec {real} "$@"\n')
        wrapper.chmod(0o755)

    return install


def holding_plaintext(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return [path for path in files if CANARY.encode() in path.read_bytes()]


@pytest.mark.parametrize("broken", [False, True])
def test_no_plaintext_is_left_after_success_or_failure(repo, age_key, staging, tmp_path, home, broken):
    write_encrypted(
        repo,
        age_key,
        APP | ({"charts/app/templates/bad.yaml": "{{ fail .Values.password }}"} if broken else {}),
    )
    result = keyhaul("render", repo.path, "--keys", age_key.file, status=int(broken))
    assert CANARY not in result.out + result.err
    assert "<masked>" in (result.err if broken else result.out)
    assert str(staging) not in result.err
    assert list(staging.iterdir()) == holding_plaintext(tmp_path, home) == []


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_no_plaintext_outlives_a_stopped_run_and_the_next(
    repo, age_key, staging, tmp_path, before_kustomize, ending
):
    write_encrypted(repo, age_key, under("a", APP) | under("b", APP))
    before_kustomize(f'touch {tmp_path}/started; while [ -d "$TMPDIR" ]; do sleep 0.1; done')
    with subprocess.Popen([*KEYHAUL, "render", repo.path, "--keys", age_key.file]) as process:
        eventually((tmp_path / "started").exists)
        assert holding_plaintext(staging)
        assert {folder.stat().st_mode & 0o777 for folder in staging.iterdir()} == {0o700}
        assert not list(staging.rglob("unused.yaml"))
        getattr(process, ending)()
    if ending == "kill":
        assert holding_plaintext(staging)
        keyhaul("render", tmp_path / "bin")
    assert list(staging.iterdir()) == holding_plaintext(tmp_path) == []


def test_a_build_has_a_deadline(repo, before_kustomize):
    before_kustomize("sleep 600")
    repo.write({"kustomization.yaml": kustomization(resources=[])})
    assert "kustomization.yaml: kustomize did not finish within 0.2 s" in failure(
        rendered(repo, build_seconds=0.2)
    )


def test_independent_builds_run_at_the_same_time(repo, tmp_path, before_kustomize):
    before_kustomize(
        f"touch {tmp_path}/here-$$; until [ $(ls {tmp_path}/here-* | wc -l) = 2 ]; do sleep 0.05; done"
    )
    for name in "ab":
        repo.write(
            under(
                name, {"kustomization.yaml": kustomization(resources=["x.yaml"]), "x.yaml": config_map(name)}
            )
        )
    assert names(rendered(repo, build_seconds=60)) == ["a", "b"]


def plugin(kind, **fields):
    return manifest("builtin", kind, "plugin", **fields)


REFERENCES = {
    "resource": lambda path: {"resources": [f"{path}/a.yaml"]},
    "base": lambda path: {"resources": [path]},
    "component": lambda path: {"components": [path]},
    "patch": lambda path: {"patches": [{"path": f"{path}/a.yaml"}]},
    "generator file": lambda path: {"configMapGenerator": [{"name": "m", "files": [f"key={path}/a.yaml"]}]},
    "generator env": lambda path: {"CONFIGMAPGENERATOR": [{"name": "m", "ENVS": [f"{path}/a.yaml"]}]},
    "built-in plugin": lambda path: {"generators": [plugin("ConfigMapGenerator", files=[f"{path}/a.yaml"])]},
    "ksops": lambda path: {"generators": [manifest("viaduct.ai/v1", "ksops", "k", files=[f"{path}/a.yaml"])]},
    "chart home": lambda path: {"helmGlobals": {"chartHome": path}, "helmCharts": [{"name": "app"}]},
    "values": lambda path: {"helmCharts": [{"name": "app", "additionalValuesFiles": [f"{path}/a.yaml"]}]},
}


@pytest.mark.parametrize("reference", REFERENCES)
@pytest.mark.parametrize("way", ["../outside", "{outside}", "link"])
def test_nothing_outside_the_repository_is_read(repo, tmp_path, reference, way):
    outside = Repository(tmp_path / "outside")
    outside.write(
        {
            "a.yaml": config_map("outside"),
            "kustomization.yaml": kustomization(resources=["a.yaml"]),
            **under("app", CHART),
        }
    )
    (repo.path / "link").symlink_to("../outside")
    repo.write(
        {
            "kustomization.yaml": kustomization(**REFERENCES[reference](way.format(outside=outside.path))),
            **under("charts/app", CHART),
        }
    )
    assert "leads outside the repository" in failure(rendered(repo))


def test_a_symlink_inside_a_chart_cannot_lead_outside(repo, tmp_path):
    (tmp_path / "private").write_text("x")
    repo.write(
        {"kustomization.yaml": kustomization(helmCharts=[{"name": "app"}]), **under("charts/app", CHART)}
    )
    (repo.path / "charts/app/file").symlink_to(tmp_path / "private")
    assert "leads outside the repository" in failure(rendered(repo))


def test_a_local_git_url_is_no_way_out(repo, tmp_path):
    repo.write({"kustomization.yaml": kustomization(resources=[f"file://{tmp_path}/other.git//base"])})
    assert "outside the repository" in failure(rendered(repo))


@pytest.mark.parametrize("field", ["generators", "transformers", "validators"])
@pytest.mark.parametrize("form", ["file", "inline", "list", "kustomization"])
def test_no_function_from_the_repository_runs(repo, age_key, tmp_path, field, form):
    function = annotated("config.kubernetes.io/function", "exec: {path: ./run.sh}")
    config = manifest("example.com/v1", "Function", "f", function)
    if form == "list":
        config = manifest(
            "builtin",
            "List",
            "l",
            items=[{"apiVersion": "example.com/v1", "kind": "F", "metadata": {"name": "f", **function}}],
        )
    entry = {"inline": config, "kustomization": "sub"}.get(form, "sub/f.yaml")
    files = {
        "run.sh": f"#!/bin/sh\ntouch {tmp_path}/ran\n",
        "sub/f.yaml": config,
        "sub/kustomization.yaml": kustomization(resources=["f.yaml"]),
    }
    repo.write({"kustomization.yaml": kustomization(**{field: [entry]}), **files})
    (repo.path / "run.sh").chmod(0o755)
    assert "which keyhaul does not run" in failure(rendered(repo))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "../app"},
        {"name": "app", "releaseName": "--post-renderer=x"},
        {"name": "app", "ReleaseName": "-f"},
    ],
)
def test_a_chart_cannot_pass_options_to_helm(repo, fields):
    repo.write({"kustomization.yaml": kustomization(helmCharts=[fields]), **under("charts/app", CHART)})
    assert "is not valid" in failure(rendered(repo))


def test_a_chart_cannot_read_the_environment_or_bring_helm_plugins(repo, monkeypatch):
    monkeypatch.setenv("TOKEN", "leaked")
    charts = [{"name": "app", "nameTemplate": 'name{{ env "TOKEN" }}'}]
    result = rendered(
        repo.write(
            {
                "kustomization.yaml": kustomization(helmCharts=charts, helmGlobals={"configHome": "."}),
                **under("charts/app", CHART),
            }
        )
    )
    assert names(result) == ["name"]
    assert "configHome: not honoured" in str(result.warnings[0])


FAULTS = {
    "a missing file": (
        {"kustomization.yaml": kustomization(resources=["gone.yaml"])},
        "app/kustomization.yaml: gone.yaml does not exist",
    ),
    "a base with no kustomization": (
        {"kustomization.yaml": kustomization(resources=["sub"]), "sub/a.yaml": ""},
        "app/sub has no kustomization.yaml",
    ),
    "a cycle": (
        {"kustomization.yaml": kustomization(resources=["."])},
        "cycle detected: candidate root 'app'",
    ),
    "a plugin cycle": (
        {"kustomization.yaml": kustomization(transformers=["."])},
        "app is needed to configure its own plugins",
    ),
    "two kustomizations": (
        {"kustomization.yaml": "{}", "kustomization.yml": "{}"},
        "more than one kustomization file",
    ),
    "an env file that is not UTF-8": (
        {
            "kustomization.yaml": kustomization(secretGenerator=[{"name": "s", "envs": ["vars"]}]),
            "vars": Hidden(f"A={CANARY}\xe9x".encode("latin-1")),
        },
        "app/vars:1: the file is not UTF-8 text",
    ),
    "an encrypted inline patch": (
        {
            "kustomization.yaml": Hidden(
                kustomization(patches=[{"patch": f"[ {'many words ' * 20}{CANARY} {'and more ' * 20}"}]),
                ("--encrypted-regex", "^patch$"),
            )
        },
        "unable to parse",
    ),
    "a typo": ({"kustomization.yaml": kustomization(resourcez=[])}, 'unknown field "resourcez"'),
    "a patch with no target": (
        {
            "kustomization.yaml": kustomization(patches=[{"path": "../p.yaml"}]),
            "../p.yaml": Hidden(secret("db", a=CANARY)),
        },
        "Secret.v1.[noGrp]/db",
    ),
    "a patch that does not parse": (
        {
            "kustomization.yaml": kustomization(patches=[{"path": "../p.txt"}]),
            "../p.txt": Hidden(f"{CANARY}\n"),
        },
        'path: "p.txt"',
    ),
    "a resource with no name": (
        {
            "kustomization.yaml": kustomization(resources=["s.yaml"]),
            "s.yaml": Hidden(f"kind: Secret\nstringData: {{a: {CANARY}}}"),
        },
        "missing metadata.name",
    ),
    "a generator that clashes": (
        {
            "kustomization.yaml": kustomization(secretGenerator=[{"name": "s", "files": ["a.yaml"]}] * 2),
            "a.yaml": Hidden(f"padding: {'x' * 99}\npassword: {CANARY}"),
        },
        "behavior must be merge or replace",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_errors_name_the_repositorys_paths_and_no_secret(repo, age_key, staging, fault):
    files, expected = FAULTS[fault]
    (repo.path / "app").mkdir()
    message = failure(rendered(write_encrypted(repo, age_key, under("app", files)), "app", key=age_key))
    assert expected in message
    for leak in (
        str(staging),
        "keyhaul-",
        "tree-0",
        CANARY[:7],
        base64.b64encode(CANARY.encode()).decode()[:12],
    ):
        assert leak not in message


def test_a_missing_program_is_named(repo, monkeypatch):
    monkeypatch.setenv("PATH", str(repo.path))
    assert "the program kustomize is not on PATH" in failure(
        rendered(repo.write({"kustomization.yaml": "resources: []"}))
    )
    assert bodies(rendered(repo.write({"plain/a.yaml": config_map("a")}), "plain"))
