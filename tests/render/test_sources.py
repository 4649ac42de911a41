"""Git repositories and OCI artifacts that a render names, on real servers."""

import gzip
import hashlib
import io
import json
import tarfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as formats

from keyhaul import limits
from keyhaul.build.context import Context, RenderSettings
from keyhaul.build.lookup import AwaitedError, Lookup
from keyhaul.build.sources.flux import open_source
from keyhaul.build.sources.git import fetched_root, root_at_hand
from keyhaul.errors import InputError, KeyhaulError, LimitError, NotFollowedError, SourceError
from keyhaul.model import Manifest, Mask, ObjectId
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.archive import ArchiveSnapshot
from keyhaul.source.download import basic
from keyhaul.source.login import Login
from keyhaul.source.open import open_source as open_snapshot
from keyhaul.source.revision import WantedRevision
from keyhaul.source.snapshot import Kind, Origin
from tests.support.git_servers import https_server, ssh_server, tls_in_front_of
from tests.support.helm import registry
from tests.support.kustomize import CANARY
from tests.support.repository import Repository
from tests.support.tools import call

GROUP = "source.toolkit.fluxcd.io"
GIT = ObjectId(GROUP, "GitRepository", "default", "apps")
OCI = GIT._replace(kind="OCIRepository")
BOOTSTRAP = GIT._replace(namespace="flux-system", name="flux-system")
ELSEWHERE = "https://127.0.0.1:1/team/other"
WITH_LOGIN = {"secretRef": {"name": "login"}}


def context_of(folder, *keys, ref=None, **settings):
    files = Files(open_snapshot(str(folder), ref), Opener(Keyring(keys)))
    return Context(files, RenderSettings(**settings))


def described(source, url, **spec):
    metadata = {"namespace": source.namespace, "name": source.name}
    return {
        "apiVersion": f"{GROUP}/v1",
        "kind": source.kind,
        "metadata": metadata,
        "spec": {"url": url, **spec},
    }


def login(**entries):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": entries}


def lookup_of(context, *bodies):
    manifests = [Manifest(body, "file.yaml", 1, Mask()) for body in bodies]
    return Lookup(manifests, "default", context.files.redactor)


def opened(context, source, *bodies):
    return open_source(context, lookup_of(context, *bodies), source)


def git_root(context, url, ref, entries=None):
    revision = WantedRevision(ref or "HEAD")
    at_hand = root_at_hand(context, url, revision)
    return at_hand or fetched_root(context, url, revision, lambda: Login.from_secret(entries or {}))


def text_of(root, path="version"):
    return root.files.read(root.follow(path).path).data.decode()


@pytest.fixture
def clone(repo):
    repo.write({"clusters/a/file": ""}).commit()
    repo.git("remote", "add", "origin", "git@github.com:Me/Fork.git")
    repo.git("remote", "add", "upstream", "https://github.com/Team/Fleet")
    repo.git("remote", "add", "azure", "git@ssh.dev.azure.com:v3/Org/Project/Fleet")
    repo.git("remote", "add", "own", "https://git.example.test/Team/Fleet.git")
    return repo


@pytest.fixture(scope="module")
def served(isolated, tmp_path_factory):
    """Each commit's `version` file names it."""
    apps = Repository(tmp_path_factory.mktemp("served") / "apps")
    for tag in ("v1.0.0", "v1.2.0", "v1.10.0", "v2.0.0-rc.1", "20240101"):
        apps.write({"version": tag}).commit()
        apps.git("tag", "--annotate", "--message=Release", tag)
    for branch in ("master", "next"):
        apps.git("checkout", "--quiet", "-b", branch)
        apps.write({"version": branch, "deep/file": "deep"}).commit()
    return apps


@pytest.fixture(scope="module")
def https(served, tmp_path_factory):
    with https_server(served.path.parent, tmp_path_factory.mktemp("tls"), ("user", CANARY)) as server:
        yield server


@pytest.fixture(scope="module")
def ssh(served, tmp_path_factory):
    state = tmp_path_factory.mktemp("ssh")
    with ssh_server(served.path.parent, state) as server:
        yield server, state


def authority_of(server):
    return {"ca.crt": Path(server.env["GIT_SSL_CAINFO"]).read_text()}


def password_for(server, password=CANARY):
    return login(username="user", password=password, **authority_of(server))


@pytest.mark.parametrize("ref", [None, "main"])
def test_in_a_preview_any_spelling_of_any_remote_is_the_synced_repository(clone, ref):
    context = context_of(clone.path, ref=ref, offline=True)
    for url in (
        "https://github.com/me/fork",
        "ssh://git@ssh.github.com:443/team/fleet.git/",
        "https://org@dev.azure.com/org/project/_git/fleet",
        "ssh://git@GIT.example.test:2222/Team/Fleet",
    ):
        root = git_root(context, url, "main")
        assert (root.files, root.path, root.remote) == (context.synced, "", "")
        with pytest.raises(SourceError, match="--offline"):
            git_root(context, url, "another-branch")
    for url in ("https://github.com/team/fleet-2", "https://git.example.test/team/fleet"):
        with pytest.raises(SourceError, match="--offline"):
            git_root(context, url, None)


def test_a_subfolder_cannot_stand_for_the_repository_unless_the_operator_says_so(clone):
    folder, url = clone.path / "clusters/a", "https://github.com/team/fleet"
    context = context_of(folder, offline=True)
    for attempt in (lambda: git_root(context, url, None), lambda: opened(context, BOOTSTRAP)):
        with pytest.raises(InputError, match="root of the repository") as caught:
            attempt()
        assert "--path clusters/a" in caught.value.hint
    context = context_of(folder, local_sources={url: folder, "flux-system/flux-system": folder})
    assert git_root(context, url, None).files is opened(context, BOOTSTRAP).root.files is context.synced


def test_the_synced_repository_needs_no_credential(clone):
    context = context_of(clone.path, offline=True)
    spec = {"ignore": "/docs", **WITH_LOGIN}
    for source, url in ((GIT, "https://github.com/team/fleet"), (BOOTSTRAP, ELSEWHERE)):
        found = opened(context, source, described(source, url, **spec))
        assert (found.root.files, found.ignore) == (context.synced, "/docs")
        assert found.not_honoured == []


@pytest.mark.parametrize(
    ("ref", "is_synced"),
    [
        ({"tag": "v1"}, False),
        ({"branch": "prod"}, False),
        ({"branch": "main"}, False),
        ({"branch": "own"}, True),
    ],
)
def test_only_the_tracked_branch_is_the_synced_revision(clone, ref, is_synced):
    context = context_of(clone.path, offline=True, tracked_branch="refs/heads/own")
    clone.git("tag", "v1")
    clone.git("branch", "prod")
    found = opened(context, GIT, described(GIT, "https://github.com/team/fleet", ref=ref))
    assert (found.root.files is context.synced, found.not_honoured) == (is_synced, [])


def test_only_the_bootstrap_source_is_never_awaited(repo, https):
    context = context_of(repo.path)
    source = described(GIT, https.url("apps", login=False), **WITH_LOGIN)
    for bodies in ((), (source,)):
        lookup = lookup_of(context, *bodies)
        lookup.is_complete = False
        assert open_source(context, lookup, BOOTSTRAP).root.files is context.synced
        with pytest.raises(AwaitedError):
            open_source(context, lookup, GIT)
    assert text_of(opened(context, GIT, source, password_for(https)).root) == "master"


@pytest.mark.parametrize(
    ("key", "source", "url"),
    [
        ("apps", GIT, None),
        ("default/apps", OCI, None),
        ("gitrepository/default/apps", GIT, None),
        ("git@127.0.0.1:team/other.git", GIT, ELSEWHERE),
        ("oci://127.0.0.1:1/apps/", OCI, "oci://127.0.0.1:1/apps"),
    ],
)
def test_a_local_folder_stands_in_offline_and_decrypts(repo, tmp_path, age_key, key, source, url):
    local = Repository(tmp_path / "local").write({"s.yaml": age_key.encrypt(f"a: {CANARY}\n")})
    folders = {"other/apps": repo.path, key: local.path}
    context = context_of(repo.path, age_key.file, offline=True, local_sources=folders)
    bodies = [described(source, url, **WITH_LOGIN)] if url else []
    for _ in range(2):
        root = opened(context, source, *bodies).root
        assert CANARY in text_of(root, "s.yaml")
    assert root.remote
    assert [file.path for file in context.decrypted()] == ["s.yaml"]


def test_what_cannot_be_opened_is_named(repo):
    context = context_of(repo.path, offline=True, local_sources={"gone": repo.path / "gone"})
    for source, bodies, error, words in (
        (GIT._replace(kind="Future"), [], NotFollowedError, "Future"),
        (GIT, [], InputError, "GitRepository/default/apps is not in the repository"),
        (GIT._replace(name="gone"), [], SourceError, "there is no folder"),
        (GIT, [described(GIT, ELSEWHERE, **WITH_LOGIN)], SourceError, "--offline"),
        (OCI, [described(OCI, "oci://127.0.0.1:1/a", **WITH_LOGIN)], SourceError, "--offline"),
        (GIT, [described(GIT, repo.path.parent.as_uri())], SourceError, "a path on this machine"),
        (GIT, [described(GIT, ELSEWHERE, ref="main")], InputError, "default/apps: spec.ref"),
    ):
        with pytest.raises(error, match=words):
            opened(context, source, *bodies)


def test_refs_rank_as_in_flux(repo, https, served):
    context, commit = context_of(repo.path), served.git("rev-parse", "v1.0.0^{commit}")

    def root(**ref):
        source = described(GIT, https.url("apps", login=False), ref=ref, **WITH_LOGIN)
        return opened(context, GIT, source, password_for(https)).root

    ref = {}
    for more, expected in (
        ({}, "master"),
        ({"branch": "next"}, "next"),
        ({"tag": "v1.2.0"}, "v1.2.0"),
        ({"semver": ">=1.0.0"}, "v1.10.0"),
        ({"name": "refs/tags/20240101"}, "20240101"),
        ({"commit": commit}, "v1.0.0"),
    ):
        ref |= more
        assert text_of(root(**ref)) == expected
    requests = len(https.authorizations)
    assert text_of(root(semver="^1")) == "v1.10.0"
    assert len(https.authorizations) == requests
    with pytest.raises(SourceError, match=r"no tag of .* matches \^3"):
        root(semver="^3")


def test_a_wrong_password_is_reported_and_the_operators_is_not_offered(repo, https, home, monkeypatch):
    helper = "!f() { echo username=operator; echo password=own; }; f"
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home / "config"))
    call("git", "config", "--global", "credential.helper", helper)
    call("git", "config", "--global", "http.extraHeader", "Authorization: Bearer own")
    source = described(GIT, https.url("apps", login=False), **WITH_LOGIN)
    for secret, offered in (
        (login(**authority_of(https)), set()),
        (password_for(https, "wrong"), {"Basic dXNlcjp3cm9uZw=="}),
    ):
        https.authorizations.clear()
        with pytest.raises(SourceError, match="cannot fetch") as caught:
            opened(context_of(repo.path), GIT, source, secret)
        assert "Secret" in caught.value.hint
        assert set(https.authorizations) == offered


def test_a_bearer_token(repo, served, tmp_path):
    with https_server(served.path.parent, tmp_path, token=CANARY) as server:
        authority = {"ca.crt": authority_of(server)["ca.crt"].encode()}
        token = {"bearerToken": f"{CANARY}\r\n".encode()}
        context, url = context_of(repo.path), server.url("apps")
        root = git_root(context, url, "next", authority | token)
        assert (text_of(root), root.remote) == ("next", url)
        with pytest.raises(SourceError, match="cannot fetch"):
            git_root(context, url, "next", token)
        with pytest.raises(InputError, match="not one line"):
            git_root(context, url, "next", {"bearerToken": b"a\nX-Other: b"})


@pytest.mark.parametrize("form", ["openssh", "crlf", "pkcs8", "passphrase"])
def test_an_ssh_identity_leaves_nothing_behind(repo, ssh, tmp_path, home, monkeypatch, form):
    (server, state), staging = ssh, tmp_path / "staging"
    staging.mkdir()
    monkeypatch.setenv("KEYHAUL_STAGING_DIR", str(staging))
    identity = (state / "client").read_bytes()
    entries = {"known_hosts": (state / "known_hosts").read_bytes(), "identity": identity}
    if form == "crlf":
        entries = {name: data.replace(b"\n", b"\r\n").strip() for name, data in entries.items()}
    elif form == "pkcs8":
        entries["identity"] = formats.load_ssh_private_key(identity, None).private_bytes(
            formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption()
        )
    elif form == "passphrase":
        (copy := tmp_path / "locked").touch(0o600)
        copy.write_bytes(identity)
        call("ssh-keygen", "-p", "-a", "1", "-N", "open sesame", "-f", copy)
        entries["identity"] = copy.read_bytes()
        with pytest.raises(InputError, match="does not unlock"):
            git_root(context_of(repo.path), server.url("apps"), "next", entries | {"password": b"wrong"})
        entries["password"] = b"open sesame"
    assert text_of(git_root(context_of(repo.path), server.url("apps"), "next", entries)) == "next"
    assert list(staging.iterdir()) == []
    assert not any(b"PRIVATE KEY" in file.read_bytes() for file in home.rglob("*") if file.is_file())


def test_ssh_checks_the_host_and_offers_only_the_secrets_key(repo, ssh, tmp_path, monkeypatch):
    server, state = ssh
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", other := tmp_path / "other")
    known = (state / "known_hosts").read_bytes()
    changed = known.split()[0] + b" " + other.with_suffix(".pub").read_bytes()

    def complaint(**entries):
        with pytest.raises(SourceError) as caught:
            git_root(context_of(repo.path), server.url("apps"), "next", entries)
        return " ".join(caught.value.details)

    monkeypatch.setenv("GIT_SSH_COMMAND", server.env["GIT_SSH_COMMAND"])
    assert text_of(git_root(context_of(repo.path), server.url("apps"), "next")) == "next"
    assert "Permission denied" in complaint(identity=other.read_bytes(), known_hosts=known)
    assert "Host key" in complaint(identity=(state / "client").read_bytes(), known_hosts=changed)
    trusting = f"ssh -F none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -i {state}/client"
    monkeypatch.setenv("GIT_SSH_COMMAND", trusting)
    assert "Host key" in complaint()


def test_submodules_are_fetched_on_request_with_the_same_secret(repo, https, served):
    parent = Repository(served.path.parent / "parent")
    parent.write({".gitmodules": '[submodule "apps"]\npath = apps\nurl = ../apps\n'}).commit()
    parent.git("update-index", "--add", "--cacheinfo", f"160000,{served.git('rev-parse', 'next')},apps")
    parent.git("commit", "--quiet", "--message=Add a submodule")
    context = context_of(repo.path)
    for recurse, names in ((False, []), (True, ["deep", "version"])):
        spec = {"ref": {"branch": "main"}, "recurseSubmodules": recurse, **WITH_LOGIN}
        source = described(GIT, https.url("parent", login=False), **spec)
        assert sorted(opened(context, GIT, source, password_for(https)).root.files.listing("apps")) == names


def test_include_lays_other_repositories_over_this_one(repo, https):
    context = context_of(repo.write({"a/own": "own", "a/file": "replaced"}).path)
    apps = GIT._replace(namespace="flux-system")
    secret = password_for(https)
    secret["metadata"]["namespace"] = "flux-system"

    def root(*includes, **spec):
        listed = [{"repository": {"name": "apps"}, **each} for each in includes]
        other = described(apps, https.url("apps", login=False), **WITH_LOGIN, **spec)
        return opened(context, BOOTSTRAP, described(BOOTSTRAP, ELSEWHERE, include=listed), other, secret).root

    whole = root({}, {"fromPath": "./deep/", "toPath": "a"}, {"fromPath": "version", "toPath": "b/c/v"})
    expected = {"apps/deep/file": "deep", "a/own": "own", "a/file": "deep", "b/c/v": "master"}
    assert {path: text_of(whole, path) for path in expected} == expected
    assert whole.files.listing("") == dict.fromkeys(("a", "apps", "b"), Kind.FOLDER)
    for attempt, words in (
        (lambda: root({"toPath": "../out"}), "outside the repository"),
        (lambda: root({"fromPath": "none"}), "has no none"),
        (lambda: root({}, include=[{"repository": {"name": "flux-system"}}]), "-> apps -> flux-system"),
        (lambda: root(*[{}] * 101), "more than 100"),
    ):
        with pytest.raises(InputError, match=words):
            attempt()


def test_artifacts_that_flux_pushed(repo, tmp_path, age_key):
    content = Repository(tmp_path / "content").write({"a/s.yaml": age_key.encrypt(f"a: {CANARY}\n")})
    with registry(tmp_path) as host:
        url, digests = f"oci://{host}/team/apps", {}
        for tag in ("latest", "v1.0.0", "1.1.0", "1.2.0-rc.1", "2024"):
            content.write({"version": tag})
            options = (f"--path={content.path}", "--source=test", "--revision=main@sha1:0", "--output=json")
            pushed = call("flux", "push", "artifact", f"{url}:{tag}", "--insecure-registry", *options)
            digests[tag] = json.loads(pushed)["digest"]
        context = context_of(repo.path, age_key.file)

        def root(**spec):
            return opened(context, OCI, described(OCI, url, insecure=True, **spec)).root

        for ref, expected in (
            ({}, "latest"),
            ({"tag": "2024"}, "2024"),
            ({"tag": "2024", "semver": ">=1"}, "1.1.0"),
            ({"semver": "1.0.0"}, "v1.0.0"),
            ({"semver": ">=1.0.0-0", "semverFilter": "^v"}, "v1.0.0"),
            ({"semver": ">=1", "digest": digests["1.2.0-rc.1"]}, "1.2.0-rc.1"),
        ):
            assert text_of(root(ref=ref)) == expected
        layer = {"mediaType": "application/vnd.cncf.flux.content.v1.tar+gzip"}
        assert CANARY in text_of(root(), "a/s.yaml")
        assert CANARY in text_of(root(layerSelector=layer), "a/s.yaml")
        assert [file.path for file in context.decrypted()] == ["a/s.yaml"]
        with pytest.raises(SourceError, match="no layer of the type text/plain"):
            root(layerSelector={"mediaType": "text/plain"})
        with pytest.raises(SourceError, match="404"):
            root(ref={"tag": "none"})
        with tls_in_front_of(host, tmp_path) as (secure, certificate):
            source = described(OCI, url.replace(host, secure), certSecretRef={"name": "login"})
            trusting = login(**{"ca.crt": certificate.read_text()})
            assert text_of(opened(context, OCI, source, trusting).root) == "latest"
            with pytest.raises(KeyhaulError, match="cannot fetch"):
                opened(context, OCI, source, login())


def test_an_index_stands_for_its_image_for_linux_amd64(repo, tmp_path):
    with registry(tmp_path) as host:
        url = f"{host}/team/apps"
        for processor in ("arm64", "amd64"):
            (layer := tmp_path / "layer.tgz").write_bytes(archive_of(processor))
            call("crane", "append", "--oci-empty-base", "-f", layer, "-t", f"{url}:{processor}")
            call("crane", "mutate", f"--set-platform=linux/{processor}", f"{url}:{processor}")
        call("crane", "index", "append", "-m", f"{url}:arm64", "-t", f"{url}:foreign")
        call("crane", "index", "append", f"{url}:foreign", "-m", f"{url}:amd64", "-t", f"{url}:both")

        def root(**ref):
            return opened(context_of(repo.path), OCI, described(OCI, f"oci://{url}", ref=ref)).root

        digest = call("crane", "digest", f"{url}:both").decode().strip()
        assert text_of(root(tag="both"), "amd64") == text_of(root(digest=digest), "amd64") == ""
        with pytest.raises(SourceError, match="index with no image for linux/amd64"):
            root(tag="foreign")


@pytest.mark.parametrize(
    ("entries", "chosen"),
    [
        (["eu.registry.test/other", "eu.registry.test/team"], "eu.registry.test/team"),
        (["eu.registry.test", "https://eu.registry.test/team/apps"], "https://eu.registry.test/team/apps"),
        (["https://eu.registry.test/v1/"], "https://eu.registry.test/v1/"),
        (["*.registry.test"], "*.registry.test"),
        (["*.registry.test", "eu.registry.test"], "eu.registry.test"),
        (["eu.registry.test/other", "*.test", "eu.registry.test:5000", "registry.test"], None),
    ],
)
def test_the_closest_entry_of_a_pull_secret_logs_in(repo, web, monkeypatch, entries, chosen):
    monkeypatch.setenv("KEYHAUL_REGISTRY_HOSTS", f"eu.registry.test={web.url.removeprefix('http://')}")
    layer = archive_of("version")
    digest = f"sha256:{hashlib.sha256(layer).hexdigest()}"
    manifest = json.dumps({"layers": [{"digest": digest}]})
    web.files.write({"v2/team/apps/manifests/latest": manifest, f"v2/team/apps/blobs/{digest}": layer})
    web.refusals.append((401, "0"))
    auths = {entry: {"username": "user", "password": entry} for entry in entries}
    secret = login(**{".dockerconfigjson": json.dumps({"auths": auths})})
    source = described(OCI, "oci://eu.registry.test/team/apps", insecure=True, **WITH_LOGIN)
    assert text_of(opened(context_of(repo.path), OCI, source, secret).root) == ""
    assert web.authorizations == {None, chosen and basic("user", chosen)}


def archive_of(*names, kind=tarfile.REGTYPE):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, "/etc"
            tar.addfile(member)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("archive", "error", "words"),
    [
        (b"text", InputError, "not a whole"),
        (archive_of("a")[:-12], InputError, "not a whole"),
        (archive_of("a/../../b"), InputError, "leads outside"),
        (archive_of("/a"), InputError, "leads outside"),
        (archive_of("a", "a/b"), InputError, "both a file and a folder"),
        (archive_of("a/" * 300 + "b"), LimitError, "nested"),
        (archive_of(*"abcdef"), LimitError, "more than 5 files"),
        (gzip.compress(bytes(2**20 + 1)), LimitError, "more than 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_refused(monkeypatch, archive, error, words):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 2**20)
    monkeypatch.setattr(limits, "FILES", 5)
    with pytest.raises(KeyhaulError, match=words) as caught:
        ArchiveSnapshot(archive, Origin("artifact", "", ""))
    assert type(caught.value) is error


def test_links_in_an_archive_are_left_out():
    assert ArchiveSnapshot(archive_of("link", kind=tarfile.SYMTYPE), Origin("", "", "")).listing("") == {}
