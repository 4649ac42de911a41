import asyncio
from dataclasses import replace
from functools import partial

import pytest

from keyhaul.agent.marker import Marker
from keyhaul.agent.settings import AgentSettings, IdentitySettings, MarkerSettings
from keyhaul.build.context import RenderSettings
from keyhaul.errors import InputError, SetupError, SourceError, UnavailableError
from keyhaul.images.pushing import ATTEMPTS, Draft, Pushed, push
from keyhaul.images.refusals import PushRefusedError
from keyhaul.images.settings import ImageSettings
from keyhaul.images.target import Target
from keyhaul.source.login import Login
from keyhaul.source.open import open_source
from keyhaul.source.signatures.commits import SignatureError
from keyhaul.state.report import Report
from keyhaul.state.settings import SyncName, SyncSettings
from keyhaul.state.signatures import SignatureRecords, Verified
from tests.agent.test_signatures import Scene, fetcher_of
from tests.support.git_servers import ssh_server
from tests.support.gitea import USER, running_gitea
from tests.support.images import LOGIN, writable_origin
from tests.support.pgp import gnupg_home
from tests.support.repository import Repository
from tests.support.tools import call

FILE = "apps/web.yaml"


class Gate:
    """Lets all by, and notes what it was asked."""

    def __init__(self, before_push=lambda: None):
        self.asked, self._before_push = [], before_push

    def admit(self, snapshot):
        self.asked.append(snapshot.version)

    def confirm(self):
        self.asked.append("confirm")
        self._before_push()


def bump(tip, tag=b"v2"):
    return Draft({FILE: tip.content(FILE).replace(b"v1", tag)}, "Update web")


def update(source, *, ref=None, make=bump, gate=None, settings=None, **target):
    return push(Target(**target), open_source(source, ref), settings or ImageSettings(), make, gate or Gate())


@pytest.fixture
def origin(repo, tmp_path):
    """A bare repository, reached by its path. Its main has one commit."""
    repo.write({FILE: "tag: v1\r\n", "README": "text"}).commit()
    bare = Repository(tmp_path / "origins" / "fleet.git")
    repo.git("clone", "--quiet", "--bare", ".", bare.path)
    repo.git("remote", "add", "origin", bare.path)
    return bare


def publish(repo, files=None, branch="main"):
    commit = repo.write(files or {}).commit()
    repo.git("push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
    return commit


def hook(origin, text):
    file = origin.write({"hooks/pre-receive": f"#!/bin/sh\n{text}\n"}).path / "hooks/pre-receive"
    file.chmod(0o755)


def test_a_commit_has_just_the_edit_and_runs_nothing_of_the_users(origin, repo, home, tmp_path):
    (repo.path / FILE).chmod(0o755)
    parent = publish(repo, {".gitattributes": "README text\nnew/** text filter=mark\n"})
    call("git", "config", "--global", "filter.mark.clean", f"touch {tmp_path}/ran")
    new, gate = 'new/ä "b"\n.yaml', Gate()
    draft = Draft({FILE: b"tag: v2\r\n", new: b"a\r\n"}, "# $(id) --amend\n\nparent x")
    pushed = update(origin.url, make=lambda _: draft, gate=gate, author=("A\nparent <b>", "-c@d"))
    assert pushed == Pushed(origin.git("rev-parse", "main"), "main")
    assert gate.asked == [parent, pushed.commit, "confirm"]
    assert origin.git("log", "-1", "--format=%P|%an|%ae|%B") == f"{parent}|Aparent b|-c@d|{draft.message}"
    assert origin.git("diff-tree", "-r", "-z", "--name-only", parent, "main") == f"{FILE}\0{new}\0"
    assert origin.git("ls-tree", "main", FILE).startswith("100755")
    for path, content in draft.files.items():
        assert call("git", "cat-file", "blob", f"main:{path}", cwd=origin.path) == content
    origin.git("fsck", "--strict")
    assert not (tmp_path / "ran").exists()
    assert update(origin.url) is None


def test_a_lost_race_is_run_again_on_the_new_tip(origin, repo):
    theirs = []
    gate = Gate(lambda: theirs or theirs.append(publish(repo, {FILE: "tag: v1\nreplicas: 2\n"})))
    update(origin.url, gate=gate)
    assert origin.git("rev-parse", "main^") == theirs[0]
    assert origin.git("show", f"main:{FILE}") == "tag: v2\nreplicas: 2"


def test_a_commit_that_was_taken_off_meanwhile_does_not_come_back(origin, repo):
    first = origin.git("rev-parse", "main")
    publish(repo, {"leak": "oops"})
    update(origin.url, gate=Gate(lambda: origin.git("update-ref", "refs/heads/main", first)))
    assert origin.git("rev-parse", "main^") == first


def test_the_races_are_bounded(origin, repo):
    gate = Gate(lambda: publish(repo))
    with pytest.raises(UnavailableError, match="others pushed"):
        update(origin.url, gate=gate)
    assert gate.asked.count("confirm") == ATTEMPTS
    assert origin.git("rev-parse", "main") == repo.git("rev-parse", "HEAD")


def test_nothing_is_pushed_when_read_only_or_no_longer_leading(origin):
    def lost():
        raise UnavailableError("no longer leads")

    before = origin.git("show-ref")
    assert update(origin.url, settings=ImageSettings(is_readonly=True)) is None
    with pytest.raises(UnavailableError, match="no longer leads"):
        update(origin.url, gate=Gate(lost))
    assert origin.git("show-ref") == before


def test_a_push_branch_starts_from_the_base_and_goes_on_by_itself(origin, repo):
    base = origin.git("rev-parse", "main")
    first = update(origin.url, push_branch="auto")
    assert (first.branch, origin.git("rev-parse", "auto^")) == ("auto", base)
    moved = publish(repo, {"README": "more"})
    assert update(origin.url, push_branch="auto") is None
    update(origin.url, push_branch="auto", make=lambda _: Draft({FILE: b"tag: v3"}, "m"))
    assert origin.git("rev-parse", "auto^", "main").split() == [first.commit, moved]


def test_the_changes_may_name_the_push_branch(origin):
    again = partial(
        update,
        origin.url,
        push_branch="up-{{.SHA256}}",
        make=lambda tip: bump(tip)._replace(push_branch="up-1"),
    )
    assert again() == Pushed(origin.git("rev-parse", "up-1"), "up-1")
    assert again() is None


def test_a_refspec_never_forces_the_tracked_branch(origin, repo):
    both = partial(update, origin.url, push_branch="auto", refspec="+refs/heads/auto:refs/heads/main")
    publish(repo, branch="auto")
    theirs = publish(repo, {"README": "more"})
    commit = both().commit
    assert origin.git("rev-parse", "main", "auto", "main^").split() == [commit, commit, theirs]

    origin.git("update-ref", "refs/heads/main", publish(repo, {"README": "other"}, "side"))
    before = origin.git("show-ref")
    with pytest.raises(PushRefusedError, match="other commits"):
        both(make=lambda _: Draft({FILE: b"tag: v3"}, "m"))
    assert origin.git("show-ref") == before
    forced = both(make=lambda _: Draft({FILE: b"tag: v3"}, "m"), refspec="+auto:side")
    assert origin.git("rev-parse", "side") == forced.commit


@pytest.mark.parametrize("ref", ["refs/for/main%topic=a", "refs/heads/copy"])
def test_options_and_a_refspec_reach_a_server_without_atomic_pushes(origin, ref):
    origin.git("config", "receive.advertiseAtomic", "false")
    options = (("ci.skip", ""), ("title", "$(id) --force"))
    with pytest.raises(PushRefusedError, match="takes no push options"):
        update(origin.url, options=options)
    origin.git("config", "receive.advertisePushOptions", "true")
    hook(origin, 'echo "$GIT_PUSH_OPTION_0|$GIT_PUSH_OPTION_1" >> options')
    pushed = update(origin.url, refspec=f"HEAD:{ref}", options=options)
    assert origin.git("rev-parse", "main", ref).split() == [pushed.commit] * 2
    assert (origin.path / "options").read_text() == "ci.skip=|title=$(id) --force\n" * 2


def test_what_cannot_be_pushed_is_refused(origin, repo):
    (repo.path / "link").symlink_to("apps")
    commit = publish(repo)
    origin.git("tag", "v1")
    before = origin.git("show-ref")
    for words, wrong in [
        ("would delete", {"refspec": ":refs/heads/main"}),
        ("does not push the branch", {"refspec": "refs/heads/*:refs/heads/*"}),
        ("no one ref", {"refspec": "main:"}),
        ("not the name of a branch", {"push_branch": "a:main"}),
        ("not the name of a branch", {"push_branch": "--mirror"}),
        ("not the name of a branch", {"push_branch": "{{.Name}}"}),
        ("not the name of a branch", {"branch": "refs/tags/v1"}),
        ("has no branch v1", {"branch": "v1"}),
        ("one line", {"options": (("a", "b\nc"),)}),
        ("a sync of a tag", {"ref": "v1"}),
        ("a sync of a pinned commit", {"ref": commit}),
        ("a regular file", {"make": lambda _: Draft({"link": b""}, "m")}),
        ("nothing below it", {"make": lambda _: Draft({"link/web.yaml": b""}, "m")}),
        ("of this name", {"make": lambda _: Draft({".git/config": b""}, "m")}),
    ]:
        with pytest.raises((InputError, SourceError), match=words):
            update(origin.url, **wrong)
    with pytest.raises(SourceError, match="a sync of a folder"):
        update(str(repo.path))
    assert origin.git("show-ref") == before


@pytest.fixture
def ssh_key(tmp_path):
    call("ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", "open up", "-f", tmp_path / "key")
    (tmp_path / "passphrase").write_text("open up\n")
    return ImageSettings(signing_key=tmp_path / "key", passphrase=tmp_path / "passphrase")


def test_the_operators_login_and_key_serve_only_the_synced_repository(
    repo, home, tmp_path, monkeypatch, ssh_key
):
    repo.write({FILE: "tag: v1"})
    with writable_origin(tmp_path / "a") as own, writable_origin(tmp_path / "b") as other:
        (tmp_path / "roots").write_bytes(b"".join((tmp_path / n / "tls.crt").read_bytes() for n in "ab"))
        monkeypatch.setenv("GIT_SSL_CAINFO", str(tmp_path / "roots"))
        other.path = other.path.rename(other.path.with_name("tenant.git"))
        url, login = other.server.url("tenant.git", login=False), Login(*map(str.encode, LOGIN))
        own.publish(repo)
        other.publish(repo)
        synced = open_source(own.public_url, login=login)
        with pytest.raises(SourceError):
            push(Target(url), synced, ssh_key, bump, Gate())
        assert other.server.authorizations == []
        push(Target(url, login), synced, ssh_key, bump, Gate())
        assert other.read(FILE) == b"tag: v2"
        assert "gpgsig" not in other.git("cat-file", "commit", "main")

        netrc = Repository(home).write({".netrc": "machine 127.0.0.1 login {} password {}".format(*LOGIN)})
        with pytest.raises(SourceError):
            push(Target(own.public_url, is_tenants=True), open_source(own.url), ssh_key, bump, Gate())
        own.server.authorizations.clear()
        with pytest.raises(SourceError):
            push(Target(own.public_url, Login(b"a", b"b"), is_tenants=True), synced, ssh_key, bump, Gate())
        assert set(own.server.authorizations) == {"Basic YTpi"}
        push(Target(own.public_url, login, push_branch="t", is_tenants=True), synced, ssh_key, bump, Gate())
        assert "gpgsig" not in own.git("cat-file", "commit", "t")
        netrc.remove(".netrc")

        own.allow_pushes(False)
        with pytest.raises(PushRefusedError, match="the token may not write"):
            push(Target(), synced, ssh_key, bump, Gate())
        own.allow_pushes(True)
        own.server.fault = lambda path: "receive-pack" in path and 503
        with pytest.raises(UnavailableError):
            push(Target(), synced, ssh_key, bump, Gate())
        own.server.fault = lambda _: None
        push(Target(), synced, ssh_key, bump, Gate())
        (tmp_path / "signers").write_text("* " + (tmp_path / "key.pub").read_text())
        own.git("-c", f"gpg.ssh.allowedSignersFile={tmp_path}/signers", "verify-commit", "main")


def test_openpgp_signs_commits_and_the_sync_tag(origin, tmp_path):
    with gnupg_home() as home:
        for name in ("other", "bot"):
            home.gpg("--quick-generate-key", f"{name}@example.invalid", "ed25519", "sign", passphrase="pw")
            key = home.gpg("--armor", "--export-secret-keys", f"{name}@", passphrase="pw")
            Repository(tmp_path / "ring").write({name: key})
        with pytest.raises(SetupError, match="gpg cannot sign"):
            update(origin.url, signing_key=key, passphrase=b"wrong")
        commit = update(origin.url, signing_key=key, passphrase=b"pw").commit

        (tmp_path / "pw").write_text("pw\n")
        images = ImageSettings(
            signing_key_id="bot@", keyring=(tmp_path / "ring",), passphrase=tmp_path / "pw"
        )
        settings = AgentSettings(
            source=origin.url,
            ref=None,
            paths=(),
            render=RenderSettings(),
            images=images,
            sync=SyncSettings(SyncName("a", "b")),
            identity=IdentitySettings("key", "b"),
            marker=MarkerSettings("git", "flux-sync", "u", "u@example.invalid"),
        )
        asyncio.run(
            Marker(settings, None).move(open_source(origin.url), Report(ok=True, name="a", revision=commit))
        )
        formats = ("log", "-1", "--format=%G? %GS")
        assert call("git", *formats, cwd=origin.path, env=home.env) == b"G bot@example.invalid\n"
        call("git", "verify-tag", "flux-sync", cwd=origin.path, env=home.env)
        assert origin.git("rev-parse", "flux-sync^{}") == commit


def test_with_signatures_required_the_agent_neither_launders_nor_stops_the_sync(
    origin, repo, cluster, tmp_path
):
    scene = Scene(repo, cluster, tmp_path)
    settings, gate = replace(scene.settings("head"), source=origin.url), Gate()
    gate.admit = lambda tip: scene.run(lambda client: fetcher_of(settings, client).would_admit(tip))
    signing, unsigned = ImageSettings(signing_key=scene.key), publish(repo)
    for branch in ("", "auto"):
        with pytest.raises(SignatureError, match=f"{unsigned[:12]} is not signed"):
            update(origin.url, gate=gate, settings=signing, push_branch=branch, make=pytest.fail)
    signed = scene.signed()
    repo.git("push", "--quiet", "origin", "main")
    for route in ({}, {"push_branch": "auto", "refspec": "auto:main"}):
        with pytest.raises(SignatureError, match="is not signed") as caught:
            update(origin.url, gate=gate, **route)
        assert "--git-signing-key-file" in caught.value.hint
    assert origin.git("show-ref") == f"{signed} refs/heads/main"
    update(origin.url, gate=gate, settings=signing)
    assert scene.run(lambda client: SignatureRecords(client, scene.name).verified()) == Verified()
    scene.check(settings=settings)


def test_a_key_that_may_only_fetch_over_ssh(origin, tmp_path, monkeypatch):
    (state := tmp_path / "ssh").mkdir()
    with ssh_server(origin.path.parent, state) as server:
        monkeypatch.setenv("GIT_SSH_COMMAND", server.env["GIT_SSH_COMMAND"])
        public = (state / "client.pub").read_text()
        # GitHub's words for a read-only deploy key.
        refuse = "echo ERROR: The key you are authenticating with has been marked as read only. >&2; exit 1"
        only = f"case $SSH_ORIGINAL_COMMAND in git-upload*) eval $SSH_ORIGINAL_COMMAND;; *) {refuse};; esac"
        (state / "client.pub").write_text(f'command="{only}" {public}')
        with pytest.raises(PushRefusedError, match="the deploy key may not write") as caught:
            update(server.url("fleet.git"))
        assert "give the deploy key write access" in caught.value.hint
        assert (caught.value.code, caught.value.temporary) == ("push-refused", False)
        (state / "client.pub").write_text(public)
        assert update(server.url("fleet.git")).commit == origin.git("rev-parse", "main")


def test_giteas_refusals_say_what_to_grant(programs, tmp_path):
    with running_gitea(programs, has_ssh=True) as gitea:
        remote = gitea.repository()
        add = partial(update, make=lambda _: Draft({FILE: b"tag: v2"}, "m"))
        token, gitea.token = gitea.token, ""  # only a password may make a token
        wanted = {"name": "reader", "scopes": ["read:repository"]}
        reader, gitea.token = gitea.api("POST", f"/users/{USER}/tokens", wanted)["sha1"], token
        with pytest.raises(PushRefusedError, match="the token may not write") as caught:
            add(remote.clone_url.replace(token, reader))
        assert reader not in f"{caught.value} {caught.value.details}"

        def with_deploy_key(name, is_readonly):
            call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name)
            key = {"title": name, "key": (tmp_path / f"{name}.pub").read_text(), "read_only": is_readonly}
            remote.api("POST", "/keys", key)
            login = Login(identity=(tmp_path / name).read_bytes(), known_hosts=gitea.known_hosts.encode())
            add(
                remote.clone_url,
                url=f"ssh://git@127.0.0.1:{gitea.ssh_port}/{USER}/{remote.name}",
                login=login,
            )

        with pytest.raises(PushRefusedError, match="the deploy key may not write"):
            with_deploy_key("reader", True)
        remote.api("POST", "/branch_protections", {"rule_name": "main"})
        with pytest.raises(PushRefusedError, match="the branch is protected"):
            with_deploy_key("writer", False)
        with pytest.raises(PushRefusedError, match="the branch is protected") as caught:
            add(remote.clone_url)
        assert "push branch" in caught.value.hint
        assert (
            add(remote.clone_url, push_branch="auto").commit
            == remote.api("GET", "/branches/auto")["commit"]["id"]
        )
