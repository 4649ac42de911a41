"""Messages are for people, and hold for an agent too."""

import ast
import re
import socket
from pathlib import Path

import pytest

import keyhaul as package
from keyhaul.errors import NoKeyError
from keyhaul.problems import shortened
from keyhaul.secrets.keys.joined import JoinedKeyring
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.withheld import WithheldKeyring, Withholding
from tests.support.cluster import write_kubeconfig
from tests.support.command import keyhaul
from tests.support.helm import from_repository, release, source
from tests.support.keys import AgeKey
from tests.support.manifests import config_map
from tests.support.pgp import gnupg_home
from tests.support.sops import decrypt, failure, open_with
from tests.support.stand_in import RESET, StandIn, self_signed
from tests.support.tools import call
from tests.support.trees import kustomization

PYTHON = re.compile(
    r"""\[Errno|ssl:|_ssl\.c|\[SSL|[\[({]['"]|\bb['"]|\bNone\b"""
    r"""|[a-z](Error|Exception)\b|<[\w.]+[: ]|`\$|Expected `"""
)
AGAIN = re.compile(r"\b(run|sync|try|log in)( it| this)? again\b|\bre-?run\b")
OFFER = "or encrypt the file to a key that keyhaul has: "


@pytest.fixture
def closed():
    """A host and port of our own at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def said(*arguments, **how):
    text = keyhaul(*arguments, status=1, **how).err
    assert not PYTHON.search(text)
    assert not AGAIN.search(text)
    return text


def offered(text):
    assert "SECRET-KEY" not in text
    assert "PRIVATE" not in text
    return re.findall(f"{OFFER}(.*)", text)


def test_a_cluster_that_cannot_be_reached(closed, tmp_path):
    def reason(server):
        return said("status", "--kubeconfig", write_kubeconfig(tmp_path / "config", {"server": server}, {}))

    assert "  Connection refused\n" in reason(f"https://{closed}")
    stranger = StandIn(self_signed(tmp_path / "server.pem"))
    stranger.socket = stranger.tls.wrap_socket(stranger.socket, server_side=True)
    with stranger, StandIn() as plain:
        assert "  its certificate is not trusted: self-signed certificate\n" in reason(
            stranger.url.replace("http", "https")
        )
        assert "  the server does not speak TLS\n" in reason(plain.url.replace("http", "https"))


def test_sources_that_cannot_be_reached(closed, repo):
    assert "cannot fetch" in said("render", f"http://{closed}/repo.git")
    assert ": Connection refused\n" in said("render", f"oci://{closed}/manifests")
    with StandIn() as server:
        server.fault = lambda _: RESET
        repo.write({"all.yaml": source("HelmRepository", server.url) + release(chart=from_repository())})
        assert ": Connection reset by peer\n" in said("render", repo.path, "--expand-charts")


def test_a_vault_that_cannot_be_reached(closed, age_key, repo):
    entry = (
        f"hc_vault: [{{vault_address: 'http://{closed}', engine_path: t, key_name: a, enc: 'vault:v1:a'}}]"
    )
    text = re.sub(
        r"(?s)    age:.*?(?=    lastmodified)", f"    {entry}\n", age_key.encrypt("a: b\n").decode()
    )
    env = {"VAULT_ADDR": f"http://{closed}", "VAULT_TOKEN": "token"}
    text = said("decrypt", repo.write({"a.yaml": text}).path / "a.yaml", "--keys", age_key.file, env=env)
    assert ("cannot reach" in text, offered(text)) == (True, [])


def test_bad_yaml_and_wrong_types(repo):
    units = {
        "flag": {"prune": "canary"},
        "text": {"targetNamespace": 7},
        "list": {"dependsOn": {"name": "a"}},
        "lacks": {"dependsOn": [{}]},
        "choice": {"postBuild": {"substituteFrom": [{"kind": "canary", "name": "a"}]}},
        "broken": {},
    }
    files = {f"{name}/a.yaml": config_map(name) for name in units} | {"broken/a.yaml": "a: [\n"}
    repo.write(
        files | {"root/all.yaml": "".join(kustomization(name, **spec) for name, spec in units.items())}
    )
    text = said("render", repo.path, "--path", "root")
    assert "canary" not in text
    for expected in (
        "spec.prune: the value must be true or false, but YAML reads it as a string",
        "spec.targetNamespace: the value must be a string, but YAML reads it as a number",
        "hint: put it in quotes",
        "spec.dependsOn: the value must be a list, but YAML reads it as a map",
        "spec.dependsOn[0]: the field name is missing",
        "spec.postBuild.substituteFrom[0].kind: the value must be ConfigMap or Secret",
        "not valid YAML",
    ):
        assert expected in text


def test_no_hint_asks_for_what_an_agent_does_by_itself():
    root, found = Path(package.__file__).parent, []
    # Only a person at a terminal reads these.
    of_commands = (
        "authoring/",
        "cli/",
        "demo/",
        "doctor/",
        "review/",
        "state/control.py",
        "state/requests.py",
    )
    for file in root.rglob("*.py"):
        if not str(file.relative_to(root)).startswith(of_commands) and AGAIN.search(text := file.read_text()):
            nodes = list(ast.walk(ast.parse(text)))
            docstrings = {id(each.value) for each in nodes if isinstance(each, ast.Expr)}
            texts = (
                each.value for each in nodes if isinstance(each, ast.Constant) and id(each) not in docstrings
            )
            found += [each for each in texts if AGAIN.search(str(each)) and "when to look" not in str(each)]
    assert found == []


def test_a_missing_key_is_named_whole_beside_the_public_keys_at_hand(age_key, tmp_path):
    plain, quantum = AgeKey.generate(tmp_path / "plain"), AgeKey.generate(tmp_path / "quantum", "-pq")
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", tmp_path / "ssh")
    with gnupg_home() as home:
        pgp = home.generate("agent")
        keys = (plain.file, quantum.file, tmp_path / "ssh", pgp.file)
        text = failure(NoKeyError, decrypt, age_key.encrypt("a: b\n"), *keys)
    ssh = (tmp_path / "ssh.pub").read_text().strip()
    assert f"age {age_key.recipient}\t" in text
    assert offered(text) == [plain.recipient, quantum.recipient, ssh, pgp.fingerprint]
    assert offered(failure(NoKeyError, decrypt, age_key.encrypt("a: b\n"))) == []


def test_a_tenant_is_offered_and_gets_only_its_own_key(age_key, tmp_path, monkeypatch):
    own = AgeKey.generate(tmp_path / "own")
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(age_key.file))
    with Keyring() as operators:
        withheld = WithheldKeyring(operators, Withholding("team"))
        joined = JoinedKeyring(withheld, "Secret/team/keys", {"own.agekey": own.file.read_bytes()})
        encrypted = age_key.encrypt("a: b\n")
        assert offered(failure(NoKeyError, open_with, withheld, encrypted)) == []
        assert offered(failure(NoKeyError, open_with, joined, encrypted)) == [own.recipient]
    with gnupg_home() as home, gnupg_home() as tenants, Keyring() as operators:
        monkeypatch.setenv("GNUPGHOME", str(home.path))
        message, key = home.encrypt(b"text", home.generate("operator")), tenants.generate("tenant")
        withheld = WithheldKeyring(operators, Withholding("team"))
        joined = JoinedKeyring(withheld, "Secret/team/keys", {"own.asc": key.file.read_bytes()})
        assert offered(failure(NoKeyError, joined.open_pgp_message, message)) == [key.fingerprint]


def test_a_text_is_never_cut_in_the_middle_of_a_key(age_key):
    assert shortened(OFFER + age_key.recipient, 80) == OFFER + "..."
