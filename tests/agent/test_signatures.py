import asyncio
import base64
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from keyhaul.agent.fetcher import Fetcher
from keyhaul.agent.settings import AgentSettings, IdentitySettings, MarkerSettings
from keyhaul.build.context import RenderSettings
from keyhaul.engine import verifier
from keyhaul.errors import SetupError, StateError
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.problems import Problem
from keyhaul.source.open import open_source
from keyhaul.source.signatures.commits import SignatureError
from keyhaul.state.inventory import Inventory, Outcome
from keyhaul.state.settings import SignatureSettings, SyncName, SyncSettings
from keyhaul.state.store import Store
from tests.support.agent import running_agent
from tests.support.pgp import gnupg_home
from tests.support.tools import call

LONG_AGO = "--faked-system-time=20200101T000000!"


@pytest.fixture(scope="module")
def pgp(isolated, tmp_path_factory):
    """Commits' signers by name, and files of their public keys in several states."""
    folder = tmp_path_factory.mktemp("pgp")
    with gnupg_home() as home:
        keys = {name: home.generate(name).fingerprint for name in ("good", "stranger", "lost", "lost-subkey")}
        keys["old"] = home.generate("old", "cv25519", LONG_AGO, expires="1y").fingerprint
        for name, key in keys.items():
            home.gpg(*[LONG_AGO] * (name == "old"), "--quick-add-key", key, "ed25519", "sign")
        revoke = b"key 2\nrevkey\ny\n0\n\ny\nsave\n"
        for name, key in keys.items():
            (folder / name).write_bytes(home.gpg("--armor", "--export", key))
        certificate = (home.path / "openpgp-revocs.d" / f"{keys['lost']}.rev").read_bytes()
        (folder / "revocation").write_bytes(certificate.replace(b":-----BEGIN", b"-----BEGIN"))
        (folder / "secret").write_bytes(home.gpg("--export-secret-keys", keys["good"], keys["lost"]))
        # gpg signs with neither a revoked nor an expired key, so a copy of the keyring does the revoking.
        with gnupg_home() as other:
            other.gpg("--import", stdin=home.gpg("--export-secret-keys", keys["lost-subkey"]))
            other.gpg("--command-fd=0", "--edit-key", keys["lost-subkey"], stdin=revoke)
            (folder / "lost-subkey").write_bytes(other.gpg("--export"))
        (folder / "gpg-long-ago").write_text(f'#!/bin/sh\nexec gpg "{LONG_AGO}" "$@"\n')
        (folder / "gpg-long-ago").chmod(0o755)
        yield SimpleNamespace(home=home, keys=keys, folder=folder)


def fetcher_of(settings, client):
    return Fetcher(settings, client, None, lambda _: None)


class Scene:
    def __init__(self, repo, cluster, folder):
        self.repo, self.cluster, self.folder = repo, cluster, folder
        self.name = SyncName(cluster.name, cluster.name)
        self.key = folder / "signer"
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key)
        self.public = (folder / "signer.pub").read_text()
        self.allowed, self.revoked = folder / "allowed", folder / "revoked"
        self.allowed.write_text(f"*@example.invalid {self.public}")
        self.revoked.write_text("")
        self.count = 0
        repo.commit()

    def unsigned(self):
        return self.repo.write({f"{self.repo.git('rev-parse', 'HEAD')}.txt": ""}).commit()

    def signed(self, *config, command=("commit", "--allow-empty")):
        config = config or ("gpg.format=ssh", f"user.signingKey={self.key}")
        self.count += 1
        self.repo.git(*(word for each in config for word in ("-c", each)), *command, "-S", f"-m{self.count}")
        return self.repo.git("rev-parse", "HEAD")

    def tampered(self):
        raw = call("git", "cat-file", "commit", "HEAD", cwd=self.repo.path) + b"more\n"
        made = call("git", "hash-object", "-w", "-tcommit", "--stdin", stdin=raw, cwd=self.repo.path)
        self.repo.git("reset", "--hard", made.decode().strip())

    def settings(self, mode, **keys):
        keys = keys or {"allowed_signers": self.allowed, "revoked_keys": self.revoked}
        return AgentSettings(
            source=self.repo.url,
            ref=None,
            paths=(),
            render=RenderSettings(),
            sync=SyncSettings(self.name),
            identity=IdentitySettings("key", self.cluster.name),
            signatures=SignatureSettings(mode, **keys),
        )

    def run(self, work):
        async def connected():
            async with connect(load_config(self.cluster.kubeconfig, None)) as client:
                return await work(client)

        return asyncio.run(connected())

    def check(self, mode="head", *, settings=None, **keys):
        """Each is a freshly started agent's."""
        settings = settings or self.settings(mode, **keys)
        self.run(lambda client: fetcher_of(settings, client).check(open_source(settings.source)))

    def refusal(self, *arguments, **keys):
        with pytest.raises(SignatureError) as caught:
            self.check(*arguments, **keys)
        assert caught.value.commit[:12] in str(caught.value)
        return caught.value

    def applied(self, revision, errors=()):
        """With no revision, the pass was killed."""

        async def save(client):
            store, outcome = Store(client, self.name), Outcome(source="s", revision=revision, errors=errors)
            await store.load()
            await store.save(Inventory(repository="r", paths=(), outcome=outcome if revision else None))

        self.run(save)


@pytest.fixture
def scene(repo, cluster, tmp_path):
    return Scene(repo, cluster, tmp_path)


@pytest.mark.parametrize(
    ("signer", "files", "words"),
    [
        ("good", ["good"], None),
        ("good", ["secret"], None),
        ("lost", ["secret"], None),
        ("lost", ["secret", "revocation"], "revoked OpenPGP key"),
        ("good", ["good", "revocation"], None),
        ("lost", ["lost"], None),
        ("stranger", ["good"], "unknown OpenPGP key"),
        ("lost", ["revocation", "lost"], "revoked OpenPGP key"),
        ("lost-subkey", ["lost-subkey"], "revoked OpenPGP key"),
        ("old", ["old"], "expired OpenPGP key"),
    ],
)
def test_openpgp_keys_come_only_from_the_given_files(scene, pgp, monkeypatch, signer, files, words):
    monkeypatch.setenv("GNUPGHOME", str(pgp.home.path))  # the ambient keyring trusts them all
    program = pgp.folder / "gpg-long-ago" if signer == "old" else "gpg"
    scene.signed(f"user.signingKey={pgp.keys[signer]}", f"gpg.program={program}")
    keys = tuple(pgp.folder / name for name in files)
    if words:
        assert words in str(scene.refusal(pgp_keys=keys))
    else:
        scene.check(pgp_keys=keys)
        scene.tampered()
        assert "bad signature" in str(scene.refusal(pgp_keys=keys))


def test_a_mounted_folder_may_hold_other_files_but_no_damaged_key(scene, pgp, monkeypatch, tmp_path):
    monkeypatch.setenv("GNUPGHOME", str(pgp.home.path))
    scene.signed(f"user.signingKey={pgp.keys['good']}")
    (folder := tmp_path / "mount").mkdir()
    (folder / "..data").mkdir()
    (folder / "age.agekey").write_text("not OpenPGP\n")
    (folder / "a.asc").write_bytes(
        b"\xef\xbb\xbf" + (pgp.folder / "good").read_bytes().replace(b"\n", b"\r\n")
    )
    scene.check(pgp_keys=(folder,))
    (folder / "b.asc").write_bytes((pgp.folder / "revocation").read_bytes()[:-120])
    with pytest.raises(SetupError, match=r"b\.asc: gpg cannot import"):
        scene.check(pgp_keys=(folder,))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ('valid-before="20200101"', "expired SSH key"),
        ('valid-after="20990101"', "not valid yet"),
        ('namespaces="file"', "not allowed to sign for git"),
        ("cert-authority", "unknown SSH key"),
    ],
)
def test_the_options_of_an_allowed_signer_hold(scene, monkeypatch, options, words):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2019-01-01T00:00:00Z")  # a signer can claim any date
    scene.signed()
    scene.allowed.write_text(f"me {options} {scene.public}")
    assert words in str(scene.refusal())


def test_ssh_signatures_whatever_git_is_set_to(scene, home):
    scene.signed()
    (home / ".gitconfig").write_text(
        f'[gpg]\nprogram = true\n[gpg "ssh"]\nprogram = true\nallowedSignersFile = {scene.allowed}\n'
    )
    scene.allowed.write_bytes(b"\xef\xbb\xbf" + scene.allowed.read_bytes().replace(b"\n", b"\r\n"))
    scene.check()
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / "other")
    (home / "others").write_text(f"other {(home / 'other.pub').read_text()}")
    assert "unknown SSH key SHA256:" in str(scene.refusal(allowed_signers=home / "others"))
    scene.tampered()
    assert "bad signature" in str(scene.refusal())
    scene.unsigned()
    assert "is not signed" in str(scene.refusal())


@pytest.mark.parametrize("form", ["text", "list"])
def test_a_revocation_reaches_a_tip_that_has_passed(scene, monkeypatch, form):
    scene.applied(scene.signed())
    calls, verify = [], verifier.verify
    monkeypatch.setattr(verifier, "verify", lambda *each, **how: (calls.append(1), verify(*each, **how)))

    async def work(client):
        fetcher, snapshot = fetcher_of(scene.settings("all"), client), open_source(scene.repo.url)
        await fetcher.check(snapshot)
        await fetcher.check(snapshot)
        assert len(calls) == 1
        if form == "text":
            scene.revoked.write_text(scene.public)
        else:
            call("ssh-keygen", "-k", "-f", scene.revoked, f"{scene.key}.pub")
        with pytest.raises(SignatureError, match="revoked SSH key"):
            await fetcher.check(snapshot)

    scene.run(work)


def test_wrong_settings_pass_nothing(scene):
    scene.signed()
    scene.check("none", pgp_keys=())
    with pytest.raises(SetupError, match="no key is trusted"):
        scene.check(pgp_keys=())
    scene.repo.write({"uncommitted.yaml": ""})
    with pytest.raises(SignatureError, match=r"uncommitted\.yaml differs from the commit"):
        scene.check(settings=replace(scene.settings("head"), source=str(scene.repo.path)))
    scene.revoked.write_text("not a key\n")
    with pytest.raises(SetupError, match="--revoked-keys"):
        scene.check()
    scene.revoked.unlink()
    with pytest.raises(SetupError, match="revoked: cannot read"):
        scene.check()


def test_only_all_looks_into_a_merged_branch(scene):
    start = scene.signed()
    scene.repo.git("checkout", "-b", "topic")
    side = scene.unsigned()
    scene.repo.git("checkout", "main")
    scene.signed(command=("merge", "--no-ff", "topic"))
    scene.applied(start)
    assert scene.refusal("all").commit == side
    scene.check("first-parent")


@pytest.mark.parametrize("mode", ["first-parent", "all"])
def test_a_refused_commit_stays_refused_until_the_operator_lets_it_by(scene, mode):
    scene.applied(scene.signed())
    bad = scene.unsigned()
    assert scene.refusal(mode).commit == bad
    scene.signed()
    scene.applied(None)
    assert scene.refusal(mode).commit == bad
    scene.applied(bad, (Problem(code="rejected", message="a sync by hand failed"),))
    assert scene.refusal(mode).commit == bad
    scene.check("head")
    scene.signed()
    scene.check(mode)


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_force_push_is_checked_from_the_merge_base(scene, monkeypatch, tmp_path, is_gone):
    base = scene.signed()
    scene.applied(scene.signed())
    scene.check("all")
    scene.repo.git("reset", "--hard", base)
    bad = scene.unsigned()
    scene.signed()
    if is_gone:
        scene.repo.git("reflog", "expire", "--expire=now", "--all")
        scene.repo.git("gc", "--quiet", "--prune=now")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    refusal = scene.refusal("all")
    assert (refusal.commit, "is gone" in refusal.hint) == (bad, is_gone)
    scene.repo.git("reset", "--hard", base)
    scene.check("all")  # back to an older signed commit
    scene.signed()
    scene.check("all")


def test_a_shallow_server_hides_no_commit(scene, tmp_path):
    scene.applied(scene.signed())
    scene.unsigned()
    scene.signed()
    call("git", "clone", "--bare", "--depth=1", scene.repo.url, tmp_path / "shallow")
    settings = replace(scene.settings("all"), source=(tmp_path / "shallow").as_uri())
    assert "cannot be read in full" in str(scene.refusal(settings=settings))


def test_the_sync_tag_is_the_start_only_once(scene):
    scene.repo.git("tag", "flux-sync", scene.signed())
    bad = scene.unsigned()
    scene.signed()
    dry = replace(scene.settings("all"), sync=SyncSettings(scene.name, dry_run=True))
    scene.check(settings=dry)  # with no start at all, the tip alone
    assert scene.cluster.names("secrets") == []
    settings = replace(
        scene.settings("all"), marker=MarkerSettings("git", "flux-sync", "u", "u@example.invalid")
    )
    assert scene.refusal(settings=settings).commit == bad
    scene.repo.git("tag", "--force", "flux-sync", bad)
    assert scene.refusal(settings=settings).commit == bad


@pytest.mark.parametrize(("entry", "damage"), [("commits", b"--all"), ("version", b"2")])
def test_the_record_has_its_stored_form_and_a_damaged_one_is_not_taken_for_none(scene, entry, damage):
    first, tip = scene.repo.git("rev-parse", "HEAD"), scene.signed()
    scene.check("all")
    name = f"keyhaul-{scene.cluster.name}.verified"
    assert scene.cluster.get("secrets", name)["type"] == "keyhaul.dev/verified"
    stored = scene.cluster.secret(name)
    signers = base64.b64encode(scene.allowed.read_bytes()).decode()
    assert json.loads(stored.pop("keys")) == {"pgp": [], "allowedSigners": signers, "revoked": ""}
    assert stored == {"version": "1", "commits": f"{tip}\n{first}", "mode": "all"}
    scene.cluster.patch("secrets", name, {"data": {entry: base64.b64encode(damage).decode()}})
    with pytest.raises(StateError, match="damaged"):
        scene.check("all")
    scene.check("head")
    scene.check("all")


def test_the_agent_applies_no_unsigned_commit_even_after_a_restart(scene, cluster):
    def declare(name):
        scene.repo.write({f"{name}.yaml": f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n"})
        scene.repo.git("add", "--all")

    options = (
        "--git-verify-signatures-mode=all",
        f"--allowed-signers={scene.allowed}",
        "--git-poll-interval=1s",
    )
    declare("good")
    good = scene.signed()
    with running_agent(cluster, scene.repo, *options) as agent:
        agent.synced(good)
        declare("bad")
        bad = scene.unsigned()
        scene.signed()
        agent.until(lambda: bad[:12] in str(agent.status()["errors"]))
    with running_agent(cluster, scene.repo, *options) as agent:
        agent.until(lambda: bad[:12] in str(agent.status()["errors"]))
        assert cluster.names() == ["good"]
        scene.repo.git("reset", "--hard", good)
        declare("fixed")
        agent.synced(scene.signed())
    assert cluster.names() == ["fixed", "good"]
