import os
import pty
import signal
import subprocess
import sys
import venv
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from keyhaul.api import request
from keyhaul.cli.root import root
from tests.support.cluster import eventually
from tests.support.command import KEYHAUL, keyhaul
from tests.support.manifests import config_map, secret, workload
from tests.support.tools import call

PROJECT = Path(__file__).parents[2]


def test_render_prints_healthy_units_and_exits_1_for_the_others(repo):
    repo.write(
        {"good/a.yaml": config_map("a", on="yes", octal="0644"), "good/notes.txt": "", "bad/a.yaml": "a: ["}
    )
    result = keyhaul("render", "--path", "good", "--path", "bad", "-v", cwd=repo.path, status=1)
    assert [each["data"] for each in yaml.safe_load_all(result.out)] == [{"on": "yes", "octal": "0644"}]
    assert "error: bad/a.yaml" in result.err
    assert "passed over good/notes.txt: its name does not end in" in result.err


def test_options_come_from_variables(repo, age_key):
    repo.write({"apps/a.yaml": age_key.encrypt(secret("s", a="b")), "other.yaml": "a: ["})
    env = {
        "KEYHAUL_PATH": "apps",
        "KEYHAUL_KEYS": age_key.file,
        "KEYHAUL_SHOW_SECRETS": "true",
        "KEYHAUL_OUTPUT": "json",
    }
    assert keyhaul("render", repo.path, env=env).json["items"][0]["stringData"] == {"a": "b"}


@pytest.mark.parametrize(
    "arguments",
    [
        ["nonsense"],
        ["sync", "--nonsense"],
        ["sync", "--timeout", "5"],
        ["status", "--name", "A_b"],
        ["decrypt"],
    ],
)
def test_a_wrong_call_exits_2(arguments):
    assert "Usage:" in keyhaul(*arguments, status=2).err


def test_sync_reports_an_early_failure_as_json_too(repo):
    report = keyhaul("sync", repo.path, "-o", "json", status=1).json
    assert (report["ok"], report["errors"][0]["code"]) == (False, "setup")


def test_a_file_name_stays_text(cluster, repo):
    repo.write(
        {
            "\x1b[2Jevil\nerror: forged.yaml": config_map("Bad Name"),
            os.fsdecode(b"caf\xe9.yaml"): config_map("a"),
        }
    )
    result = cluster.sync(repo, "-o", "text", status=1)
    assert r"\x1b[2Jevil\nerror: forged.yaml" in result.err
    assert "\x1b" not in result.out + result.err
    assert cluster.names() == ["a"]


def test_a_crash_shows_where_but_not_the_message(repo, monkeypatch):
    def crash(*_, **__):
        raise ValueError("canary")

    monkeypatch.setattr(request, "render_whole", crash)
    result = CliRunner().invoke(root, ["render", str(repo.path)])
    assert result.exit_code == 1
    assert "unexpected ValueError" in result.stderr
    assert "in crash" in result.stderr
    assert "canary" not in result.output


def test_a_terminal_gets_progress_and_then_a_table(cluster, repo, age_key):
    repo.write({"db.yaml": age_key.encrypt(secret("db", a="b")), "web.yaml": workload("web")})
    arguments = cluster.sync_arguments(
        repo, "--keys", age_key.file, "-o", "text", "--wait", "--timeout", "2s"
    )
    ours, theirs = pty.openpty()
    screen = b""
    with subprocess.Popen([*KEYHAUL, *arguments], stdin=theirs, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    progress, _, table = screen.decode().partition("DECRYPTED")
    assert f"waiting for Deployment/{cluster.name}/web to be ready" in progress
    for expected in (
        "db.yaml",
        age_key.recipient[:8],
        str(age_key.file),
        "created",
        f"Secret/{cluster.name}/db",
    ):
        assert expected in table


def test_without_a_terminal_a_slow_step_says_what_it_waits_for(cluster, repo):
    command = [*KEYHAUL, *cluster.sync_arguments(repo.write({"web.yaml": workload("web")}), "--wait")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("still waiting for Deployment/") for line in process.stderr)
        process.terminate()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_sandbox_serves_until_it_is_stopped(tmp_path, ending):
    environment = {**os.environ, "KEYHAUL_STAGING_DIR": str(tmp_path)}
    with subprocess.Popen(
        [*KEYHAUL, "sandbox"], stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        kubeconfig = tmp_path / "copy"
        kubeconfig.write_text(Path(process.stdout.readline().strip()).read_text())
        kubectl = ["kubectl", f"--kubeconfig={kubeconfig}", "get", "namespace", "default"]
        assert b"Active" in call(*kubectl)
        process.send_signal(ending)
    eventually(lambda: subprocess.run(kubectl, capture_output=True).returncode)
    if ending == signal.SIGINT:
        assert (process.returncode, list(tmp_path.iterdir())) == (0, [kubeconfig])


def test_the_demo_works_from_a_wheel_outside_the_checkout(tmp_path):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=PROJECT)
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    call(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        *tmp_path.glob("*.whl"),
    )
    # Only the dependencies are borrowed; a folder on PYTHONPATH does not bring its editable install along.
    borrowed = {"PYTHONPATH": str(Path(yaml.__file__).parents[1])}
    assert str(tmp_path).encode() in call(
        python, "-c", "import keyhaul; print(keyhaul)", cwd=tmp_path, env=borrowed
    )
    output = call(tmp_path / "env/bin/keyhaul", "demo", cwd=tmp_path, env=borrowed).decode()
    for value in (
        "first-password",
        "mail-password",
        "payments-key",
        "patched-token",
        "chart-password",
        "rotated-password",
    ):
        assert f"demo-{value}" in output
    assert "1 configured" in output
