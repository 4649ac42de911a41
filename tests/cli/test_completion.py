import json
import os
import socket

import pytest
from click.testing import CliRunner

from keyhaul.cli.root import root
from tests.support.cluster import write_kubeconfig
from tests.support.command import keyhaul
from tests.support.flux import kustomization
from tests.support.forker import forked
from tests.support.manifests import config_map
from tests.support.shells import interactive
from tests.support.tools import SHELLS

PATIENT = {"KEYHAUL_COMPLETION_TIMEOUT": "2m"}
ODD = """odd $(touch ran) `touch ran`; touch ran & 'a' "b" \\ * {c,d} !! #e (touch ran) >ran"""
ARN = "arn:aws:eks:eu-west-1:1:cluster/prod"


def with_contexts(path, *names):
    path.write_text(json.dumps({"contexts": [{"name": name} for name in names]}))
    return path


def sent(words):
    return "".join(f"{word}\0" for word in ("keyhaul", *words)).encode()


def offered(*words, env=None):
    """The kind of answer, and then the offers."""
    result = CliRunner().invoke(root, ["completion", "fish", "--answer"], input=sent(words), env=env)
    assert (result.exit_code, result.stderr) == (0, "")
    return [line.partition("\t")[0] for line in result.stdout.splitlines()]


@pytest.mark.parametrize("name", SHELLS)
def test_tab_completes_in_a_real_shell_and_names_stay_text(name, programs, tmp_path, home, cluster, repo):
    cluster.sync(repo.write({f"{ODD}/a.yaml": config_map("a")}), "--path", ODD)
    (work := tmp_path / "work").mkdir()
    (work / "my secret.yaml").touch()
    (work / "my tree").mkdir()
    with_contexts(home / "other", "elsewhere")
    contexts = with_contexts(tmp_path / "contexts", ODD, ARN, "ann@prod", "two words", "~root")
    env = {"KUBECONFIG": f"{cluster.kubeconfig}:{contexts}", "KEYHAUL_NAME": cluster.name, **PATIENT}
    expected = {
        "susp\t": ["suspend"],
        "decrypt --in-p\t": ["decrypt", "--in-place"],
        "edit my\\ s\t": ["edit", "my secret.yaml"],
        "decrypt --keys=my\\ s\t": ["decrypt", "--keys=my secret.yaml"],
        "init my\tx": ["init", "my tree/x"],
        "status od\t": ["status", ODD],
        "status --context od\t": ["status", "--context", ODD],
        "status --context arn:aws:e\t": ["status", "--context", ARN],
        "status --context=ann@p\t": ["status", "--context=ann@prod"],
        "status --context 'two w\t": ["status", "--context", "two words"],
        "status --context \\~r\t": ["status", "--context", "~root"],
        "status --kubeconfig ~/other --context \t": [
            *("status", "--kubeconfig", str(home / "other"), "--context", "elsewhere")
        ],
        "status --kubeconfig missing my\t": ["status", "--kubeconfig", "missing", "my"],
    }
    with interactive(programs[SHELLS[name]] / name, tmp_path / "tools", work, env) as shell:
        assert {keys: shell.words(keys) for keys in expected} == expected
    assert sorted(each.name for each in work.iterdir()) == ["my secret.yaml", "my tree"]
    assert b"error" not in shell.screen


def test_units_and_syncs_come_from_the_cluster(cluster, repo):
    repo.write(
        {
            "top/shop.yaml": kustomization("shop", "./shop"),
            "shop/a.yaml": config_map("a"),
        }
    )
    cluster.sync(repo, "--path", "top")
    shop = "Kustomization/flux-system/shop"
    where = (f"--kubeconfig={cluster.kubeconfig}", "--name", cluster.name)
    forked("suspend", *where, "shop")

    def names(command, *words):
        # The variables are put back afterwards.
        env = PATIENT | dict.fromkeys(("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))
        return offered(command, *where, *words, env=env)[1:]

    for command in ("status", "history", "trigger", "suspend", "rollback"):
        assert names(command, "") == [shop, "top"]
    assert names("suspend", "top", "") == [shop]
    assert names("resume", "") == [shop]
    assert names("status", "sh") == ["shop"]
    assert names("status", "kust") == ["kustomization/shop"]
    assert names("status", "top", "") == []
    assert names("status", "--state-namespace", "default", "") == []
    assert cluster.name in names("status", "--name", "")


def test_each_word_gets_what_fits(tmp_path):
    assert offered("") == ["words", *root.commands]
    assert offered("git", "") == ["words", "setup"]
    assert offered("status", "-v", "-o", "") == ["words", "text", "json"]
    assert offered("status", "--output=") == ["words", "--output=text", "--output=json"]
    assert offered("completion", "-") == ["options", "-h", "--help"]
    assert offered("sync", "--prune", "") == offered("rollback", "shop", "") == ["folders"]
    assert (
        offered("sync", "--values", "") == offered("explain", "") == offered("edit", "--", "-") == ["files"]
    )
    assert offered("sync", "--ref", "") == ["words"]
    assert offered("nonsense", "") == []
    os.mkfifo(tmp_path / "pipe")  # to open it would block
    assert offered("ksops", tmp_path / "pipe", "--keys", "") == ["files"]


def test_a_name_cannot_forge_an_offer_or_an_option(tmp_path):
    file = with_contexts(tmp_path / "config", "good", "a\nb", "a\tb", "\x1b[2J", "--prune", "~root", "", None)
    assert offered("sync", "--context", "", env={"KEYHAUL_KUBECONFIG": str(file)}) == ["words", "good"]
    file.write_text("contexts: [")
    assert offered("sync", "--kubeconfig", file, "--context", "") == []


@pytest.mark.parametrize(("quote", "expected"), [("'", ["a b", "a$(b)", 'a"']), ('"', ["a b", "a'"])])
def test_inside_quotes_bash_gets_only_what_stays_text_there(tmp_path, quote, expected):
    file = with_contexts(tmp_path / "config", "a b", "a'", 'a"', "a$(b)", "a\\")
    line = f"keyhaul status --kubeconfig {file} --context {quote}a\0a\0"
    result = CliRunner().invoke(root, ["completion", "bash", "--answer"], input=line)
    assert sorted(result.stdout.splitlines()[1:]) == sorted(expected)


def test_a_server_that_never_answers_is_given_up_in_silence(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        server = {"server": f"https://127.0.0.1:{mute.getsockname()[1]}"}
        env = {"KUBECONFIG": write_kubeconfig(tmp_path / "config", server, {})}
        env |= {"KEYHAUL_COMPLETION_TIMEOUT": "200ms"}
        result = keyhaul("completion", "zsh", "--answer", stdin=sent(["status", ""]), env=env)
    assert (result.out, result.err) == ("", "")


@pytest.mark.parametrize(("mode", "expected"), [("IfAvailable", "browser=true display=\n"), ("Always", "")])
def test_a_credential_plugin_cannot_ask_for_a_login(tmp_path, mode, expected):
    (seen := tmp_path / "seen").touch()
    script = 'echo "browser=$BROWSER display=$DISPLAY" > "$0"; echo Password: >&2; exit 1'
    user = {"exec": {"command": "sh", "args": ["-c", script, str(seen)], "interactiveMode": mode}}
    config = write_kubeconfig(tmp_path / "config", {"server": "https://127.0.0.1:9"}, user)
    env = {"KUBECONFIG": config, "DISPLAY": "a-screen", **PATIENT}
    result = keyhaul("completion", "zsh", "--answer", stdin=sent(["status", ""]), env=env)
    assert (result.out.removeprefix("words\n"), result.err, seen.read_text()) == ("", "", expected)
