"""The workflows, and what a release is made of."""

import ast
import os
import re
import runpy
import subprocess
import sys
from unittest import mock

import botocore.session
import pytest
import yaml

from keyhaul import __version__
from keyhaul.programs.catalog import install
from tests.agent.test_chart import ROOT
from tests.support.tools import call

RELEASE = ROOT / ".github/workflows/release.yaml"
WORKFLOWS = [*RELEASE.parent.iterdir(), ROOT / "deploy/ci/github-actions.yaml"]
LINTERS = ("actionlint=1.7.12", "shellcheck=0.11.0")
# Read before the tests' own takes its place, which has no cache and reaches no network.
_ENVIRONMENT = dict(os.environ)


@pytest.fixture
def linters(monkeypatch):
    with mock.patch.dict(os.environ, _ENVIRONMENT, clear=True):
        folders = [str(install(package)) for package in LINTERS]
    monkeypatch.setenv("PATH", os.pathsep.join(folders), prepend=os.pathsep)


def steps_of(file):
    return [step for job in yaml.safe_load(file.read_text())["jobs"].values() for step in job["steps"]]


@pytest.mark.parametrize("file", WORKFLOWS, ids=lambda file: file.name)
def test_actionlint_accepts_the_workflow_and_no_script_holds_an_expression(file, linters):
    def findings(text):
        finished = subprocess.run(["actionlint", "-oneline", "-"], input=text, capture_output=True, text=True)
        return finished.returncode, finished.stdout + finished.stderr

    text = file.read_text()
    assert findings(text) == (0, "")
    # It says nothing if shellcheck is missing.
    assert "SC2086" in findings(re.sub(r'"(\$GITHUB_\w+)"', r"\1", text))[1]
    assert [step["run"] for step in steps_of(file) if "${{" in step.get("run", "")] == []


@pytest.mark.parametrize(
    "tag", [f"v{__version__}", "v9.9.9", "v$(touch${IFS}$GITHUB_OUTPUT)", 'v";exit${IFS}0;"']
)
def test_only_the_packages_own_version_is_released(tag, tmp_path):
    (script,) = (step["run"] for step in steps_of(RELEASE) if step.get("id") == "names")
    env = os.environ | {"TAG": tag, "OWNER": "Team", "GITHUB_OUTPUT": str(tmp_path / "output")}
    finished = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=ROOT, env=env, capture_output=True
    )
    written = [file.read_text() for file in tmp_path.iterdir()]
    expected = (0, [f"version={__version__}\nowner=team\n"]) if tag == f"v{__version__}" else (1, [])
    assert (finished.returncode, written) == expected


def test_the_released_chart_knows_its_image(tmp_path):
    call(sys.executable, ROOT / "deploy/package_chart.py", tmp_path, "example.invalid/team/keyhaul")
    printed = call("helm", "template", tmp_path / f"keyhaul-{__version__}.tgz", "--set=git.url=git@host:repo")
    assert f'image: "example.invalid/team/keyhaul:{__version__}"' in printed.decode()


def test_the_image_keeps_every_part_of_a_library_that_keyhaul_names():
    kept = runpy.run_path(ROOT / "deploy/image/slim.py")
    sources = {file: file.read_text() for file in (ROOT / "src").rglob("*.py")}
    everything = "\n".join(sources.values())
    imports = "\n".join(re.findall(r"cel_expr_python\.ext.*", everything))
    assert set(re.findall(r"ext_\w+", imports)) == kept["CEL_EXTENSIONS"]
    assert set(re.findall(r"lupa\.(lua\w+)", everything)) == kept["LUA_VERSIONS"]

    of_aws = (ast.walk(ast.parse(text)) for file, text in sources.items() if "aws" in file.parts)
    texts = {node.value for nodes in of_aws for node in nodes if isinstance(node, ast.Constant)}
    named = texts & set(botocore.session.get_session().get_available_services())
    named -= {"context", "s3"}  # a key's field, and a name that is only signed with
    assert {"kms", "ecr"} <= named <= kept["AWS_SERVICES"]
