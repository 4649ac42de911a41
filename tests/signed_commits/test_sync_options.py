"""`sync` and `diff` require the signatures that their options name, or that the sync has stored."""

import base64
import json

import pytest

import keyhaul
from tests.signed_commits.signing import git_repository, named, words
from tests.support.agent import running_agent
from tests.support.cluster import codes
from tests.support.flux import kustomization
from tests.support.manifests import config_map, manifest
from tests.support.pgp import gnupg_home
from tests.support.repository import Repository

MODE = "--git-verify-signatures-mode"


@pytest.fixture
def allowed(tmp_path, sam):
    (file := tmp_path / "allowed").write_text(f"* {sam.public}")
    return f"--allowed-signers={file}"


def adding(repo, name):
    return repo.write({f"{name}.yaml": config_map(name)})


def test_a_requirement_stays_until_it_is_lifted(repo, cluster, sam, allowed):
    good = sam.commit(adding(repo, "a"))
    cluster.sync(repo.url, f"{MODE}=all", allowed)
    bad = adding(repo, "unsigned").commit()
    sam.commit(repo)
    for options in ((), ("--dry-run",), (allowed,), ("--adopt",)):
        assert f"{bad[:12]} is not signed" in words(cluster.sync(repo.url, *options, status=1))
    assert codes(cluster.diff(repo.url, status=2)) == ["signature"]
    report = keyhaul.sync(repo.url, kubeconfig=cluster.kubeconfig, name=cluster.name, namespace=cluster.name)
    assert [each.code for each in report.errors] == ["signature"]
    cluster.sync(repo.url, f"{MODE}=none", "--dry-run")
    cluster.diff(repo.url, f"{MODE}=none", status=1)
    cluster.sync(repo.url, status=1)
    repo.git("reset", "--hard", good)
    sam.commit(adding(repo, "b"))
    cluster.sync(repo.url)
    assert cluster.names() == ["a", "b"]
    adding(repo, "c").commit()
    assert "no longer requires" in str(cluster.sync(repo.url, f"{MODE}=none").json["warnings"])
    adding(repo, "d").commit()
    assert cluster.sync(repo.url).json["warnings"] == []


def test_keys_without_a_mode_are_refused(repo, cluster, sam, allowed):
    sam.commit(adding(repo, "a"))
    assert "no commit would be checked" in words(cluster.sync(repo.url, allowed, status=1))
    assert "no key is trusted" in words(cluster.sync(repo.url, f"{MODE}=head", status=1))
    assert cluster.names() == []


def test_a_revocation_is_stored_too(repo, cluster, sam, sue, tmp_path):
    (both := tmp_path / "both").write_text(f"* {sam.public}* {sue.public}")
    (revoked := tmp_path / "revoked").write_text(sue.public)
    sam.commit(adding(repo, "a"))
    cluster.sync(repo.url, f"{MODE}=head", f"--allowed-signers={both}")
    cluster.sync(repo.url, f"--revoked-keys={revoked}")
    sue.commit(repo)
    assert "revoked SSH key" in words(cluster.sync(repo.url, f"--allowed-signers={both}", status=1))


def test_another_source_cannot_lift_it(repo, cluster, sam, allowed, tmp_path):
    sam.commit(adding(repo, "a"))
    cluster.sync(repo.url, f"{MODE}=head", allowed)
    other = adding(Repository(tmp_path / "other"), "other")
    assert "belongs to another source" in words(cluster.sync(other, f"{MODE}=none", status=1))
    repo.commit()
    assert codes(cluster.sync(repo.url, status=1)) == ["signature"]


def test_a_record_of_commits_alone_requires_signatures(repo, cluster, sam, allowed):
    good = sam.commit(adding(repo, "a"))
    cluster.sync(repo.url)
    name, data = f"keyhaul-{cluster.name}.verified", {"version": "1", "commits": good}
    record = manifest(
        "v1", "Secret", name, {"namespace": "keyhaul"}, type="keyhaul.dev/verified", stringData=data
    )
    cluster.kubectl("-n", "keyhaul", "create", "-f-", stdin=record)
    adding(repo, "unsigned").commit()
    sam.commit(repo)
    assert "its record names no keys" in words(cluster.sync(repo.url, status=1))
    assert "is not signed" in words(cluster.sync(repo.url, allowed, status=1))
    repo.git("reset", "--hard", good)
    sam.commit(adding(repo, "b"))
    cluster.sync(repo.url, allowed)
    cluster.sync(repo.url)
    assert cluster.names() == ["a", "b"]


@pytest.mark.parametrize("armour", [(), ("--armor",)])
def test_no_secret_key_is_stored(repo, cluster, tmp_path, armour):
    with gnupg_home() as home:
        key = home.generate("owner").fingerprint
        home.gpg("--quick-add-key", key, "ed25519", "sign")
        (file := tmp_path / "keyring").write_bytes(home.gpg(*armour, "--export-secret-keys", key))
        (program := tmp_path / "gpg").write_text(f'#!/bin/sh\nexec gpg --homedir "{home.path}" "$@"\n')
        program.chmod(0o755)
        adding(repo, "a").commit()
        repo.git("-c", f"gpg.program={program}", "commit", "--amend", "--no-edit", f"-S{key}")
        cluster.sync(repo.url, f"{MODE}=head", f"--git-gpg-key-import={file}")
        cluster.sync(repo.url)
        record = cluster.get("secrets", f"keyhaul-{cluster.name}.verified", "keyhaul")
        (stored,) = json.loads(base64.b64decode(record["data"]["keys"]))["pgp"]
        packets = home.gpg("--list-packets", stdin=base64.b64decode(stored))
    assert b"public key packet" in packets
    assert b"secret" not in packets


def test_no_folder_and_no_other_ref_is_a_way_around_it(repo, cluster, sam, allowed, tmp_path):
    text = git_repository("own", cluster.name, repo.url, {"branch": "stable"})
    text += kustomization("app", "./app", namespace=cluster.name, sourceRef=named("own"))
    repo.git("branch", "stable", sam.commit(repo.write({"root/a.yaml": text, "app/c.yaml": config_map("a")})))
    cluster.sync(repo, "--path=root", f"{MODE}=head", allowed)
    other = Repository(tmp_path / "other").write({"app/c.yaml": config_map("unsigned")})
    other.commit()
    for name in ("own", repo.url):
        stand_in = f"--source={name}={other.path}"
        assert "is not signed" in words(cluster.sync(repo.url, "--path=root", stand_in, status=1))
        cluster.diff(repo.url, "--path=root", stand_in, status=1)
    repo.write({"root/b.yaml": config_map("unsigned")})
    assert "root/b.yaml differs" in words(cluster.sync(repo, "--path=root", status=1))
    assert "root/b.yaml differs" in str(cluster.diff(repo, "--path=root", status=1).json["warnings"])
    repo.git("branch", "--force", "stable", repo.commit())
    repo.remove("root/b.yaml")
    sam.commit(repo)
    assert "is not signed" in words(cluster.sync(repo.url, "--path=root", status=1))
    assert cluster.names() == ["a"]


def test_an_agent_sets_it_even_by_a_refusal_and_lifts_it_by_starting_without(repo, cluster, allowed):
    revision = adding(repo, "a").commit()
    with running_agent(cluster, repo, f"{MODE}=head", allowed) as agent:
        agent.until(lambda: "is not signed" in str(agent.status()["errors"]))
    assert "is not signed" in words(cluster.sync(repo.url, status=1))
    with running_agent(cluster, repo) as agent:
        agent.synced(revision)
        assert "no longer requires signed commits" in str(agent.lines)
    cluster.sync(repo.url)
