"""What `keyhaul install` makes of its options and files. None of this needs a cluster."""

import json
import sys
import zipfile
from pathlib import Path

import pyrage
import pytest
import yaml
from click.testing import CliRunner
from pysequoia import Tsk

from keyhaul.cli.root import root
from keyhaul.errors import KeyhaulError
from keyhaul.install.keys import read_keys
from tests.agent.test_chart import CHART, HOSTILE, ROOT, expanded
from tests.support.cluster import write_kubeconfig
from tests.support.keys import AgeKey
from tests.support.tools import call

URL = "https://git.example.invalid/deploy.git"
HOST_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"


def export(*options, source=URL, status=0, stdin=None):
    arguments = ["install", source, "--image=example.invalid:5000/keyhaul:1", "--export", *map(str, options)]
    result = CliRunner().invoke(root, arguments, input=stdin)
    assert (result.exit_code, "unexpected" in result.stderr) == (status, False), result.output
    assert "canary" not in result.output.lower()
    return result


def test_options_stay_text_and_win_over_chart_values(age_key):
    digest = "sha256:" + "0" * 64
    result = export(
        *(f"--path={HOSTILE}", "--ref=0123", "--no-prune", "--name=edge", f"--image=keyhaul:1@{digest}"),
        "--chart-set=extraArgs=[--roll=false, --source=a=/only/in/the/pod]",
        *("--chart-values=-", r"--chart-set=podLabels.example\.com/team=shop", "--keys", age_key.file),
        stdin="prune: true\nreplicas: 3\nkeySecrets: [mine]\n",
    )
    objects = {each["kind"]: each for each in yaml.safe_load_all(result.stdout)}
    spec = objects["Deployment"]["spec"]
    (container,) = spec["template"]["spec"]["containers"]
    arguments = [expanded(each, {}) for each in container["args"]]
    assert arguments[:4] == ["run", URL, "--ref=0123", f"--path={HOSTILE}"]
    assert ("--prune" in arguments, spec["replicas"], container["image"]) == (False, 3, f"keyhaul@{digest}")
    assert {"name": "KEYHAUL_NAME", "value": "edge"} in container["env"]
    assert spec["template"]["metadata"]["labels"]["example.com/team"] == "shop"
    mounted = [each["secret"] for each in spec["template"]["spec"]["volumes"] if "secret" in each]
    assert [(each["secretName"], each.get("optional")) for each in mounted] == [
        ("mine", None),
        ("keyhaul-edge.keys", True),
    ]
    assert ("Secret" in objects, "AGE-SECRET" in result.output) == (False, False)
    assert "never exported" in result.stderr


def test_a_known_hosts_file_is_taken_whole():
    hosts = f"[git.example.invalid]:2222 {HOST_KEY}\nother.example.invalid {HOST_KEY}\n"
    result = export(
        "--known-hosts=-", "-o", "json", source="ssh://git@git.example.invalid:2222/a", stdin=hosts
    )
    (trust,) = (each for each in json.loads(result.stdout)["manifests"] if each["kind"] == "ConfigMap")
    assert trust["data"] == {"known-hosts": hosts}


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (".", [], "must be a URL"),
        ("file:///srv/deploy", [], "cannot read this machine's files"),
        ("https://me:canary@example.invalid/a", [], "--git-token-file"),
        ("oci://me:canary@example.invalid/a", [], "holds a login"),
        ("https://canary@example.invalid/a", [], "needs a password or token"),
        ("git@example.invalid:a", [], "ssh-keyscan example.invalid"),
        ("git@example.invalid:a", ["--known-hosts=-"], "no host key of example.invalid in this file"),
        ("git@example.invalid:a", ["--git-token-file=-"], "for an HTTPS address"),
        (URL, ["--image=keyhaul"], "NAME:TAG"),
        (URL, ["--image=example.invalid:5000/keyhaul"], "NAME:TAG"),
        (URL, ["--chart-set=replicas"], "KEY=VALUE"),
        (URL, ["--chart-set=replica=1"], "'replica' not allowed"),
        (URL, ["--chart-set=keySecrets=keys"], "/keySecrets"),
        (
            URL,
            ["--chart-set=env.SOPS_AGE_KEY=AGE-SECRET-KEY-1CANARY"],
            "env.SOPS_AGE_KEY: this chart value holds",
        ),
        (URL, ["--path=/clusters/a"], "outside the repository"),
        (URL, ["--path=a/../../b"], "outside the repository"),
        (URL, ["--chart-set=extraArgs=[--adopted]"], "No such option"),
        (URL, ["--chart-set=extraArgs=[--timeout=soon]"], "not a duration"),
        (URL, ["--chart-set=extraArgs=[--timeout]"], "requires an argument"),
        (URL, ["--chart-values=-"], "one YAML mapping"),
        (URL, ["--chart-values=absent.yaml"], "absent.yaml: cannot read"),
    ],
)
def test_bad_input_is_named(source, options, cause):
    result = export(*options, "-o", "json", source=source, status=1, stdin=f"other.invalid {HOST_KEY}")
    assert (cause in result.stderr, json.loads(result.stdout)["ok"]) == (True, False), result.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["install", URL, "--image=a:1", "--git-token-file=canary"], "--git-token-file: cannot read"),
        (["install", URL, "--image=a:1", f"--keys=AGE-SECRET-KEY-1{'CANARY' * 9}"], "the key itself"),
        (["render", f"--keys=-----BEGIN OPENSSH PRIVATE KEY-----\n{'canary' * 90}"], "the key itself"),
    ],
)
def test_a_secret_in_the_place_of_its_file_is_not_shown(words, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = write_kubeconfig(tmp_path / "config", {"server": "https://127.0.0.1:9"}, {"token": "none"})
    result = CliRunner().invoke(root, words, env={"KUBECONFIG": str(config)})
    assert (result.exit_code, cause in result.stderr) == (1, True), result.output
    assert "canary" not in result.output.lower()


def test_only_the_keys_that_are_meant_are_read(age_key, tmp_path):
    hybrid = AgeKey.generate(tmp_path / "hybrid", "-pq")
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", tmp_path / "ssh")
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "secret", "-a", "1", "-f", tmp_path / "locked")
    gpg = ("gpg", "--batch", "--pinentry-mode=loopback", "--passphrase=secret")
    (gnupg := Path.home() / ".gnupg").mkdir(mode=0o700)
    (gnupg / "gpg-agent.conf").write_text("s2k-count 65536\n")
    try:
        call(*gpg, "--quick-generate-key", "Locked", "future-default", "default")
        (tmp_path / "locked-pgp").write_bytes(call(*gpg, "--export-secret-keys"))
    finally:
        call("gpgconf", "--kill", "gpg-agent")
    pgp, other_pgp = Tsk.generate("One"), Tsk.generate("Other")
    files = {
        "two": age_key.file.read_text() + hybrid.file.read_text(),
        "commented": f"# {pyrage.x25519.Identity.generate()}\n{age_key.file.read_text()}",
        "pgp": str(pgp),
        "two-pgp": str(pgp) + str(other_pgp),
        "public": age_key.recipient,
        "damaged": "AGE-SECRET-KEY-1CANARY",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    keys = read_keys([tmp_path / name for name in ("two", "commented", "ssh", "pgp")], [hybrid.recipient])
    assert [key.public for key in keys] == [
        hybrid.recipient,
        age_key.recipient,
        (tmp_path / "ssh.pub").read_text().strip(),
        pgp.extract_certificate().fingerprint.upper(),
    ]
    assert [key.file.data.count(b"AGE-SECRET") for key in keys[:2]] == [1, 1]

    for name, recipients, cause in [
        (".", [], "this is a folder"),
        ("two", [], "holds 2 keys"),
        ("two-pgp", [], "holds 2 keys"),
        ("locked", [], "has a passphrase"),
        ("locked-pgp", [], "has a passphrase"),
        ("public", [], "is not an age, SSH"),
        ("damaged", [], "line 1 of"),
        ("commented", ["AGE-SECRET-KEY-1CANARY"], "--recipient number 1"),
    ]:
        with pytest.raises(KeyhaulError, match=cause) as raised:
            read_keys([tmp_path / name], recipients)
        assert "AGE-SECRET" not in f"{raised.value} {raised.value.details}"


def test_the_wheel_brings_the_chart(tmp_path):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    bundled = tmp_path / "site/keyhaul/install/chart"

    def files(folder: Path):
        return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    assert files(bundled) == files(CHART)
    (bundled / "templates/service.yaml").unlink()  # which shows whose chart is used
    command = (sys.executable, "-m", "keyhaul", "install", URL, "--image=keyhaul:1", "--export")
    printed = call(*command, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "site")})
    kinds = [each["kind"] for each in yaml.safe_load_all(printed)]
    assert (kinds[0], kinds[-1], "Service" in kinds) == ("Namespace", "Deployment", False)
