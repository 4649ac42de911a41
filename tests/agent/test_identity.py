import asyncio
import base64
from dataclasses import replace
from pathlib import Path

import pytest

from keyhaul.agent import log
from keyhaul.agent.login import Logins
from keyhaul.agent.settings import AgentSettings, IdentitySettings
from keyhaul.build.context import RenderSettings
from keyhaul.errors import RejectedError, SetupError, SourceError
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.source.open import open_source
from keyhaul.state.settings import SyncName, SyncSettings
from tests.support.cluster import write_kubeconfig
from tests.support.command import keyhaul
from tests.support.git_servers import https_server, ssh_server
from tests.support.tools import call

SSH, HTTPS = "ssh://git@127.0.0.1:9/repo", "https://127.0.0.1:9/repo"
# What the first release stored, without its armour. It has never had access to anything.
STORED = """\
b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtz
c2gtZWQyNTUxOQAAACA21AjSzau6EXrtyyUk3W9KttyhKTLTDJJgrDvLkAJaygAA
AIgYWEWhGFhFoQAAAAtzc2gtZWQyNTUxOQAAACA21AjSzau6EXrtyyUk3W9Kttyh
KTLTDJJgrDvLkAJaygAAAEADbg/+Q5RsSv9yCSs2VRDvX7upyqvxaUXm1foxwT8x
GzbUCNLNq7oReu3LJSTdb0q23KEpMtMMkmCsO8uQAlrKAAAAAAECAwQF"""
STORED_PUBLIC = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDbUCNLNq7oReu3LJSTdb0q23KEpMtMMkmCsO8uQAlrK"


@pytest.fixture(autouse=True)
def logged(monkeypatch):
    lines = []
    for level in ("info", "warning"):
        monkeypatch.setattr(log, level, lambda event, **fields: lines.append((event, fields)))
    return lines


def logins(cluster, source=SSH, *, count=1, dry_run=False, **where):
    settings = AgentSettings(
        source=source,
        ref=None,
        paths=(),
        render=RenderSettings(),
        sync=SyncSettings(SyncName(), dry_run=dry_run),
        identity=replace(IdentitySettings("key", cluster.name), **where),
    )

    async def work():
        async with connect(load_config(cluster.kubeconfig, None)) as client:
            agent = Logins(settings)
            return await asyncio.gather(*(agent.current(client) for _ in range(count)))

    return asyncio.run(work())


def login(*arguments, **how):
    return logins(*arguments, **how)[0]


def store(cluster, name="key", **entries):
    data = {key: base64.b64encode(value).decode() for key, value in entries.items()}
    return cluster.request("POST", cluster.path("secrets"), {"metadata": {"name": name}, "data": data})


def generate(file: Path, *options):
    call("ssh-keygen", "-q", "-N", "", "-C", "", "-f", file, *(options or ("-t", "ed25519")))
    return file.read_bytes(), file.with_suffix(".pub").read_text().strip()


def command(cluster, *options, **how):
    return keyhaul("identity", "--kubeconfig", cluster.kubeconfig, *options, **how)


def test_a_key_is_made_once_in_the_documented_form(cluster, logged, tmp_path):
    assert login(cluster, HTTPS) is None
    stored = cluster.secret("key")
    assert sorted(stored) == ["identity", "identity.pub"]
    (file := tmp_path / "key").write_text(stored["identity"])
    file.chmod(0o600)
    assert call("ssh-keygen", "-y", "-f", file).decode() == stored["identity.pub"]
    assert stored["identity.pub"].startswith("ssh-ed25519 ")
    [(_, fields)] = logged
    assert login(cluster).public_key() == fields["public_key"] == stored["identity.pub"].strip()
    assert cluster.secret("key") == stored
    assert fields["fingerprint"] == call("ssh-keygen", "-l", "-f", file).decode().split()[1]
    assert stored["identity"].splitlines()[3] not in str(logged)


def test_the_first_stored_form_still_opens(cluster):
    armour = "-----{} OPENSSH PRIVATE KEY-----\n"
    store(cluster, identity=f"{armour.format('BEGIN')}{STORED}\n{armour.format('END')}".encode())
    assert login(cluster).public_key() == STORED_PUBLIC


@pytest.mark.parametrize("before", ["no namespace", "nothing", "an empty Secret"])
def test_agents_that_start_at_once_end_with_one_key(cluster, before):
    namespace = cluster.name + "-new" * (before == "no namespace")
    if before == "an empty Secret":
        store(cluster, other=b"kept")
    [key] = {each.identity for each in logins(cluster, count=4, secret_namespace=namespace)}
    data = cluster.get("secrets", "key", namespace)["data"]
    assert base64.b64decode(data["identity"]).strip() == key
    assert ("other" in data) == (before == "an empty Secret")


def test_fluxds_key_is_used_as_it_is(cluster, tmp_path):
    private, public = generate(tmp_path / "identity", "-t", "rsa", "-b", "2048", "-m", "PEM")
    assert login(cluster, mount=tmp_path).public_key() == public
    assert cluster.names("secrets") == []
    secret = store(cluster, identity=private.replace(b"\n", b"\r\n"))
    assert login(cluster, mount=tmp_path / "absent").public_key() == public
    assert cluster.get("secrets", "key") == secret


def test_a_damaged_key_is_named_and_left(cluster):
    secret = store(cluster, identity=b"hunter2")
    with pytest.raises(SetupError, match=f"{cluster.name}/key is not an SSH private key") as caught:
        login(cluster)
    assert "hunter2" not in str(caught.value)
    assert cluster.get("secrets", "key") == secret


def test_without_the_right_to_secrets_only_ssh_fails(cluster, logged, tmp_path):
    cluster.kubectl("create", "serviceaccount", "nobody")
    server = {"server": f"https://127.0.0.1:{cluster.box.port}"}
    server["certificate-authority"] = str(cluster.box.certificate)
    user = {"token": cluster.kubectl("create", "token", "nobody").strip()}
    cluster.kubeconfig = write_kubeconfig(tmp_path / "config", server, user)
    assert logins(cluster, HTTPS, count=2) == [None, None]
    assert [event for event, _ in logged] == ["going on without a deploy key"]
    with pytest.raises(RejectedError, match="403"):
        login(cluster)


def test_a_dry_run_makes_no_key_and_an_ssh_command_stays_in_charge(cluster, monkeypatch):
    assert login(cluster, dry_run=True).identity == b""
    assert cluster.names("secrets") == []
    monkeypatch.setenv("GIT_SSH_COMMAND", "ssh -i mine")
    assert login(cluster) is None


def test_over_ssh_both_keys_are_checked_and_can_be_rotated(
    cluster, repo, tmp_path, home, monkeypatch, logged
):
    revision = repo.commit()
    (state := tmp_path / "sshd").mkdir()
    (hosts := tmp_path / "hosts").write_text("")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with ssh_server(tmp_path, state) as server:
        url = server.url("repo")

        def fetch():
            return open_source(url, login=login(cluster, url, known_hosts=hosts)).origin.revision

        def hint():
            with pytest.raises(SourceError) as caught:
                fetch()
            return login(cluster, url, known_hosts=hosts).hint_for(caught.value.details)

        assert "ssh-keyscan -p " in hint()
        private, public = generate(tmp_path / "next")
        hosts.write_text(f"{(state / 'known_hosts').read_text().split()[0]} {public}")
        assert "its host key changed" in hint()
        hosts.write_text((state / "known_hosts").read_text())
        assert f"keyhaul identity --state-namespace {cluster.name} --k8s-secret-name key" in hint()
        (state / "client.pub").write_text(logged[-1][1]["public_key"])
        assert fetch() == revision
        (state / "client.pub").write_text(public)
        cluster.patch("secrets", "key", {"data": {"identity": base64.b64encode(private).decode()}})
        assert (fetch(), logged[-1][1]["public_key"]) == (revision, public)

        (mount := tmp_path / "mount").mkdir()
        (mount / "identity").write_bytes(private)
        (mount / "known_hosts").write_text(hosts.read_text())
        mounted = login(cluster, url, credentials=mount, secret_name="unused")
        assert open_source(url, login=mounted).origin.revision == revision
    assert cluster.names("secrets") == ["key"]
    assert list(home.iterdir()) == []


@pytest.mark.parametrize("entry", ["password", "bearerToken", "the URL"])
def test_mounted_credentials_are_read_at_each_fetch(cluster, repo, tmp_path, entry):
    revision, token = repo.commit(), "s3cret" if entry == "bearerToken" else None
    (mount := tmp_path / "mount").mkdir()
    with https_server(tmp_path, tmp_path, ("me", "s3cret"), token=token) as server:
        url = server.url("repo", login=entry == "the URL")
        with pytest.raises(SetupError, match="no Git credentials"):
            login(cluster, url, credentials=mount)
        (mount / "ca.crt").write_bytes((tmp_path / "tls.crt").read_bytes())
        if entry != "the URL":
            (mount / "username").write_text("me")
            (mount / entry).write_text("old")
            stale = login(cluster, url, credentials=mount)
            with pytest.raises(SourceError) as caught:
                open_source(url, login=stale)
            assert str(mount) in stale.hint_for(caught.value.details)
            (mount / entry).write_text("s3cret\n")
        assert open_source(url, login=login(cluster, url, credentials=mount)).origin.revision == revision


def test_the_command_prints_the_public_half_and_makes_no_key(cluster, tmp_path):
    where = ("--state-namespace", cluster.name)
    missing = command(cluster, *where, "-o", "json", status=1)
    assert "there is no deploy key" in missing.err
    assert (missing.json["ok"], missing.json["errors"][0]["code"]) == (False, "setup")
    assert cluster.names("secrets") == []
    private, public = generate(tmp_path / "key")
    digest = call("ssh-keygen", "-l", "-f", tmp_path / "key").decode().split()[1]
    store(cluster, "keyhaul-default.identity", identity=private)
    assert command(cluster, *where).out == public + "\n"
    named = (*where, "--name", "other", "--k8s-secret-name", "keyhaul-default.identity")
    assert command(cluster, *named, "--fingerprint").out == digest + "\n"
    secret = f"{cluster.name}/keyhaul-default.identity"
    assert command(cluster, *named, "-o", "json").json == {
        "ok": True,
        "errors": [],
        "publicKey": public,
        "fingerprint": digest,
        "secret": secret,
    }


def test_a_mounted_password_unlocks_a_mounted_key(cluster, tmp_path):
    _, public = generate(tmp_path / "identity", "-t", "ed25519", "-a", "1", "-N", "s3cret")
    with pytest.raises(SetupError, match="locked by a passphrase"):
        login(cluster, credentials=tmp_path)
    (tmp_path / "password").write_text("s3cret\n")
    assert login(cluster, credentials=tmp_path).public_key() == public
