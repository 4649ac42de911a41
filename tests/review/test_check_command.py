"""The options and formats of `check`, and what neither it nor `explain` may print."""

import base64
import json
import re
import shlex
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml
from click.testing import CliRunner

from keyhaul.cli.root import root
from keyhaul.review.check.findings import Code, finding
from keyhaul.review.check.silence import Ignore
from tests.support import flux
from tests.support.helm import VALUES_ONLY, chart_files, release
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.kustomize import kustomization, under
from tests.support.manifests import config_map, secret
from tests.support.repository import Repository
from tests.support.sops import CANARY

PROJECT = Path(__file__).parents[2]
FORMATS = ("text", "json", "sarif", "github")
CLEAR = secret("db", password=CANARY)
ONLY_A_WARNING = {
    "kustomization.yaml": kustomization(resources=["a.yaml"]),
    "a.yaml": config_map("a"),
    "b.yaml": config_map("b"),
}
HOSTILE = [
    "a\n::error::forged.yaml",
    "::stop-commands::x.yaml",
    "100%0A,line=9.yaml",
    "`a`[link](1){0}\\.yaml",
    "\x1b[2J\r##[error]x.yaml",
]


def run(*arguments, status=0):
    result = CliRunner().invoke(root, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    assert "unexpected" not in result.stderr
    return result


def check(source, *options, status=0):
    return json.loads(run("check", source, "-o", "json", *options, status=status).stdout)


def codes(verdict):
    return [each["code"] for each in verdict["findings"]]


def test_text_and_exit_status(repo):
    repo.write(ONLY_A_WARNING)
    first, *_, fix, last = run("check", repo.path).stdout.splitlines()
    assert re.match(r"b\.yaml:\d+: warning\[not-included\]: ", first)
    assert (fix[:7], last) == ("  fix: ", "Passed: 0 errors, 1 warning")
    assert not check(repo.path, "--strict", status=1)["ok"]
    repo.write({"a.yaml": CLEAR})
    assert run("check", repo.path, status=1).stdout.endswith("Failed: 1 error, 1 warning\n")


@pytest.mark.parametrize("wrong", [["--ignore=nonsense"], ["--no-keys", "--keys=a"], ["-o", "xml"]])
def test_a_wrong_call(repo, wrong):
    assert not run("check", repo.path, *wrong, status=2).stdout


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("clear-secret", True),
        ("CLEAR-SECRET:./apps", True),
        ("clear-secret:*/db.yaml:items[0].data.*", True),
        ("clear-secret::*.password", True),
        ("private-key", False),
        ("clear-secret:app", False),
        ("clear-secret:apps:items[1].*", False),
    ],
)
def test_ignore_patterns(text, matches):
    found = finding(Code.CLEAR_SECRET, "apps/a/db.yaml", 1, "", "", key_path=("items", 0, "data", "password"))
    assert Ignore.parse(text).matches(found) is matches


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("change", "silenced"),
    [
        ("{}  # keyhaul: ignore clear-secret", 1),
        ("# keyhaul: ignore private-key, clear-secret for the demo\n# more words\n{}", 1),
        ("# keyhaul: ignore private-key\n{}", 0),
        ("# keyhaul: ignore clear-secret\n\n{}", 0),
    ],
)
def test_comments_silence(repo, change, silenced, ending):
    (found,) = check(repo.write({"db.yaml": CLEAR}).path, status=1)["findings"]
    lines = CLEAR.splitlines()
    lines[found["line"] - 1] = change.format(lines[found["line"] - 1])
    repo.write({"db.yaml": "\n".join(lines).replace("\n", ending)})
    assert check(repo.path, status=1 - silenced)["silenced"] == silenced


def test_silenced_findings_are_counted(repo):
    repo.write({"a.yaml": CLEAR, "b.yaml": secret("other", password=CANARY)})
    out = run("check", repo.path, "--ignore=clear-secret:a.yaml", status=1).stdout
    assert out.startswith("b.yaml:")
    assert out.endswith("1 error, 0 warnings, 1 silenced\n")


def test_keys_recipients_and_base(repo, age_key, tmp_path, monkeypatch):
    encrypted = age_key.encrypt(CLEAR, "db.yaml", *SECRET_DATA)
    repo.write({"deploy/db.yaml": encrypted}).commit()
    source, other = repo.path / "deploy", AgeKey.generate(tmp_path / "other.agekey")
    assert check(source, "--recipient", age_key.recipient, "--base=main")["ok"]
    assert "missing-recipient" in codes(check(source, "--recipient", other.recipient, status=1))
    repo.write({"deploy/db.yaml": encrypted.replace(b"name: db", b"name: renamed")})
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(age_key.file))
    assert "bad-mac" in codes(check(source, status=1))
    monkeypatch.setenv("KEYHAUL_KEYS", str(age_key.file))
    assert check(source, "--no-keys")["ok"]
    assert "edited-by-hand" in codes(check(source, "--no-keys", "--base=main", status=1))
    assert "missing" in run("check", source, "--base=missing", status=1).stderr


def sarif_of(source):
    (only,) = json.loads(run("check", source, "-o", "sarif", status=1).stdout)["runs"]
    return only


def test_fingerprints_outlive_a_moved_line(repo):
    (before,) = sarif_of(repo.write({"db.yaml": CLEAR}).path)["results"]
    (after,) = sarif_of(repo.write({"db.yaml": "# moved\n" + CLEAR}).path)["results"]
    assert before["locations"] != after["locations"]
    assert before["partialFingerprints"] == after["partialFingerprints"]


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text(repo, name):
    """The duplicate puts the name into a message too."""
    repo.write(under("deploy", {name: CLEAR, "zz.yaml": CLEAR.replace(CANARY, "something-else-9")})).commit()
    source = repo.path / "deploy"
    findings = check(source, status=1)["findings"]
    assert name in {each["file"] for each in findings}

    texts = [run("check", source, "-o", each, status=1).stdout for each in ("text", "github")]
    texts.append(run("explain", name, "--in", source, "--no-cluster").stdout)
    for text in texts:
        assert text.replace("\n", "").isprintable()
        assert "##[" not in text
    assert not any(re.search(r"(?m)^\s*::", text) for text in (texts[0], texts[2]))

    annotations = texts[1].splitlines()[:-1]
    parsed = [
        re.fullmatch(r"::(?:error|warning) file=([^:,]*),line=\d+,title=[-a-z]+::.*", each)
        for each in annotations
    ]
    assert len(parsed) == len(findings)
    assert all(parsed)
    assert "\x1b" in name or f"deploy/{name}" in {unquote(each[1]) for each in parsed}

    sarif = sarif_of(source)
    uris = [each["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for each in sarif["results"]]
    assert f"deploy/{name}" in map(unquote, uris)
    assert all(re.fullmatch(r"[-\w./%~]+", uri) for uri in uris)
    assert len({str(each["partialFingerprints"]) for each in sarif["results"]}) == len(findings)
    for result in sarif["results"]:
        assert sarif["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
        assert re.fullmatch(r"(?:[^][{}\\]|\\[][\\]|\{\{|\}\})*", result["message"]["text"])
    assert any(name[-6:-5] + ".yaml" in each["message"]["text"] for each in sarif["results"])


@pytest.fixture(scope="module")
def canaries(tmp_path_factory, age_key):
    def encrypted(text, options=SECRET_DATA):
        return age_key.encrypt(text, "file.yaml", *options)

    variables = {"substituteFrom": [{"kind": "Secret", "name": "variables"}]}
    files = {
        "cluster/variables.yaml": encrypted(secret("variables", flux.FLUX_SYSTEM, token=CANARY)),
        "cluster/map.yaml": encrypted(config_map("map", password=CANARY)),
        "cluster/release.yaml": encrypted(release(values={"password": CANARY}), VALUES_ONLY),
        "cluster/clear.yaml": CLEAR,
        "cluster/units.yaml": "".join(
            flux.kustomization(name, path, postBuild=variables)
            for name, path in {"app": "app", "broken": "broken"}.items()
        ),
        "app/map.yaml": config_map("substituted", url="https://${token}@example.com"),
        "app/unit.yaml": flux.kustomization("lost", "./${token}"),
        "broken/map.yaml": config_map("broken", a="${token}${undefined}"),
        "broken/data.yaml": encrypted(secret("raw", a=f"{CANARY}!").replace("stringData", "data")),
        "stray/db.yaml": encrypted(CLEAR),
    }
    return Repository(tmp_path_factory.mktemp("canaries")).write(files | under("chart", chart_files())), files


@pytest.mark.parametrize("has_key", [True, False])
def test_no_format_shows_a_value(canaries, age_key, has_key):
    repo, files = canaries
    options = ["--path=cluster", *(["--keys", age_key.file] if has_key else ["--no-keys"])]
    checked = [run("check", repo.path, *options, "-o", each, status=1).output for each in FORMATS]
    for code in ("clear-secret", "secret-outside-secret", "undefined-variable"):
        assert all(code in text for text in checked)
    explained = [
        run("explain", file, "--in", repo.path, "--no-cluster", *options, "-o", each).output
        for file in files
        for each in ("text", "json")
    ]
    assert any("ConfigMap/substituted" in text for text in explained)
    for text in checked + explained:
        assert CANARY not in text
        assert base64.b64encode(CANARY.encode()).decode() not in text


def test_the_pre_commit_hook(repo, monkeypatch):
    (hook,) = yaml.safe_load((PROJECT / ".pre-commit-hooks.yaml").read_text())
    monkeypatch.chdir(repo.write({"db.yaml": CLEAR}).path)
    assert "clear-secret" in run(*shlex.split(hook["entry"])[1:], status=1).stdout


def test_the_workflow_runs_and_gives_a_fork_nothing(repo, monkeypatch):
    text = (PROJECT / "deploy/ci/github-actions.yaml").read_text()
    workflow = yaml.safe_load(text)
    review = workflow["jobs"]["review"]
    scripts = "\n".join(step.get("run", "") for job in workflow["jobs"].values() for step in job["steps"])
    assert (workflow[True], review["permissions"]) == ("pull_request", {"contents": "read"})
    assert "secrets." not in text
    assert "${{" not in scripts
    base = repo.write({"clusters/production/a.yaml": config_map("a")}).commit()
    repo.write({"clusters/production/db.yaml": CLEAR}).commit()
    monkeypatch.chdir(repo.path)
    monkeypatch.setenv("KEYHAUL_PATH", review["env"]["KEYHAUL_PATH"])
    commands = re.findall(r"(?m)^keyhaul ([^>\n]*)", scripts.replace("$BASE", base))
    difference, annotations = (run(*shlex.split(each), status=1).stdout for each in commands)
    assert "Secret" in difference
    assert annotations.startswith("::error file=clusters/production/db.yaml,")


def test_the_manual_lists_every_code():
    manual = (PROJECT / "docs/reviewing.md").read_text()
    assert [code for code in Code if f"| `{code}` | {code.level} |" not in manual] == []


def test_a_delegated_release_rests_in_the_cluster(repo, age_key):
    sealed = age_key.encrypt(release(values={"password": CANARY}), "app.yaml", *VALUES_ONLY)
    repo.write(under("chart", chart_files()) | {"root/app.yaml": sealed})
    options = "--path", "root", "--no-keys"
    assert codes(check(repo.path, *options)) == []
    assert codes(check(repo.path, *options, "--helm-releases", "delegate")) == ["secret-outside-secret"]


@pytest.mark.parametrize(
    ("command", "status"),
    [(["check"], 1), (["explain", "a.yaml", "--in"], 1), (["diff", "--base", "HEAD"], 2)],
)
def test_the_three_commands_fail_alike(tmp_path, age_key, command, status):
    told = json.loads(run(*command, tmp_path / "nowhere", "-o", "json", status=status).stdout)
    assert (told["ok"], len(told["errors"])) == (False, 1)
    assert (
        "exclude each other" in run(*command, tmp_path, "--no-keys", "--keys", age_key.file, status=2).stderr
    )
