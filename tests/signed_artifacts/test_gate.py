"""`verify` of an OCIRepository or a chart, in each command and in the agent."""

import json

import pytest

from tests.support.agent import brisk_agent
from tests.support.cluster import codes
from tests.support.command import keyhaul
from tests.support.flux import kustomization
from tests.support.git_servers import https_server
from tests.support.helm import NO_WAIT, chart_files, from_repository, package, release, source
from tests.support.manifests import config_map, manifest, namespace, secret
from tests.support.repository import Repository
from tests.support.sigstore import ISSUER
from tests.support.tools import call

BY_KEY = {"provider": "cosign", "secretRef": {"name": "signers"}}
ARTIFACT = {"kind": "OCIRepository", "name": "artifact"}
FORMS = ["Kustomization", "chartRef", "HelmChart", "chart.spec"]
each_form = pytest.mark.parametrize("form", FORMS)
unit_and_release = pytest.mark.parametrize("form", ["Kustomization", "chart.spec"])
from_artifact = pytest.mark.parametrize("form", ["Kustomization", "chartRef"])


@pytest.fixture
def publish(images, tmp_path, form):
    """A version whose ConfigMap `app` tells it."""

    def push(version):
        if form == "Kustomization":
            images.push(version, {"app.yaml": config_map("app", version=version)})
        else:
            call("helm", "push", package(tmp_path, version), f"oci://{images.host}/team", "--plain-http")

    push("1.0.0")
    return push


@pytest.fixture
def declared(images, form):
    """The objects that deploy the newest version."""

    def declare(verify=BY_KEY, interval="10m"):
        common, quick = {"insecure": True, "interval": interval}, {"install": NO_WAIT, "upgrade": NO_WAIT}
        artifact = source(
            "OCIRepository", images.url, "artifact", ref={"semver": "*"}, verify=verify, **common
        )
        charts = source("HelmRepository", f"oci://{images.host}/team", type="oci", **common)
        chart = from_repository(verify=verify)
        return {
            "Kustomization": artifact + kustomization("app", "./", namespace=None, sourceRef=ARTIFACT),
            "chartRef": artifact + release(chartRef=ARTIFACT, **quick),
            "HelmChart": charts
            + manifest("source.toolkit.fluxcd.io/v1", "HelmChart", "chart", **chart)
            + release(chartRef={"kind": "HelmChart", "name": "chart"}, **quick),
            "chart.spec": charts + release(chart=chart, **quick),
        }[form]

    return declare


def trusting(key, metadata=None):
    return secret("signers", metadata, **{"team.pub": key.public, "other.key": "unused"})


def version(cluster):
    """Less the digest that a chartRef adds."""
    live = cluster.get("configmaps", "app")
    return live and live["data"]["version"].partition("+")[0]


def checked(repo, *options, status=0):
    """The messages of what `check` finds."""
    found = keyhaul("check", repo.path, "-o", "json", *options, status=status).json["findings"]
    return [each["message"] for each in found]


def rendered(repo, *options, **how):
    return keyhaul("render", repo.path, "--expand-charts", *options, **how)


@each_form
def test_only_a_signed_version_is_deployed(cluster, repo, images, ours, publish, declared):
    repo.write({"all.yaml": declared() + trusting(ours)})
    assert codes(cluster.sync(repo, "--prune", status=1)) == ["signature"]
    assert version(cluster) is None
    ours.sign(images, "1.0.0")
    assert not cluster.sync(repo, "--prune").json["warnings"]
    assert version(cluster) == "1.0.0"
    publish("1.1.0")
    assert "signature" in codes(cluster.sync(repo, "--prune", status=1))
    assert "is not signed" in cluster.diff(repo, status=2).out
    assert version(cluster) == "1.0.0"


@each_form
def test_check_sees_it_beforehand(repo, images, ours, publish, declared):
    repo.write({"all.yaml": declared() + trusting(ours)})
    (message,) = checked(repo, status=1)
    assert "is not signed" in message
    (message,) = checked(repo, "--offline")
    assert "because of --offline" in message
    ours.sign(images, "1.0.0", bundle=True)
    assert checked(repo) == []


@unit_and_release
def test_an_identity_is_honoured(repo, images, sigstore, publish, declared, web, form):
    sigstore.sign(images, "1.0.0", "release@example.invalid", bundle=True)
    own_root = {"trustedRootSecretRef": {"name": "root"}} if form == "Kustomization" else {}
    env = {} if own_root else sigstore.as_public_instance(web)
    for subject, status in (("^release@", 0), ("^intern@", 1)):
        verify = {"matchOIDCIdentity": [{"issuer": ISSUER, "subject": subject}], **own_root}
        repo.write(
            {"all.yaml": declared(verify) + secret("root", **{"trusted_root.json": sigstore.trusted_root})}
        )
        result = rendered(repo, status=status, env=env)
        assert ("version: 1.0.0" in result.out, "by an identity" in result.err) == (not status, bool(status))


@unit_and_release
def test_an_empty_verify_is_a_gate_too(repo, sigstore, publish, declared, web):
    result = rendered(repo.write({"all.yaml": declared({})}), status=1, env=sigstore.as_public_instance(web))
    assert "has no keyless signature" in result.err


@unit_and_release
@pytest.mark.parametrize(
    ("verify", "entries", "message"),
    [
        (BY_KEY, {"cosign.key": "text"}, "Secret/default/signers has no public key"),
        (BY_KEY, {"a.pub": "hashivault://key"}, "a.pub of Secret/default/signers is not a public key"),
        ({"trustedRootSecretRef": {"name": "signers"}}, {"a": "b"}, "has no trusted_root.json"),
        (BY_KEY | {"provider": "notation"}, {}, "verifies only those of cosign"),
    ],
)
def test_what_cannot_be_verified_fails(repo, declared, verifications, verify, entries, message):
    repo.write({"all.yaml": declared(verify) + secret("signers", **entries)})
    assert message in rendered(repo, status=1).err
    assert not verifications()


def test_a_chart_of_an_http_repository_cannot_be_verified(repo, web, ours):
    text = source("HelmRepository", web.url) + release(chart=from_repository(verify=BY_KEY))
    (message,) = checked(repo.write({"all.yaml": text + trusting(ours)}), status=1)
    assert "is no OCI registry" in message
    assert not web.asked


def test_check_sees_an_unsigned_chart_in_git(repo, tmp_path):
    with https_server(tmp_path / "served", tmp_path, tls=False) as server:
        Repository(tmp_path / "served/charts").write(chart_files()).commit()
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "signer")
        keys = secret("signers", **{"team.sshpub": (tmp_path / "signer.pub").read_text()})
        verify = {"secretRef": {"name": "signers"}}
        text = source("GitRepository", server.url("charts"), ref={"branch": "main"}, verify=verify)
        text += release(
            chart={"spec": {"chart": ".", "sourceRef": {"kind": "GitRepository", "name": "charts"}}}
        )
        (message,) = checked(repo.write({"all.yaml": text + keys}), status=1)
    assert "is not signed" in message


@pytest.mark.parametrize("form", ["HelmChart"])
def test_an_unknown_field_of_a_helm_chart_is_named(repo, images, ours, publish, declared):
    ours.sign(images, "1.0.0")
    result = rendered(repo.write({"all.yaml": declared(BY_KEY | {"later": "yes"}) + trusting(ours)}))
    assert "not honoured: spec.verify.later of its HelmChart" in result.err


@pytest.mark.parametrize("form", ["chart.spec"])
def test_the_keys_of_a_chart_are_in_the_namespace_of_its_source(repo, images, ours, theirs, publish):
    theirs.sign(images, "1.0.0")
    there = {"namespace": "platform"}
    spec = {"url": f"oci://{images.host}/team", "type": "oci", "insecure": True}
    text = namespace("platform") + manifest(
        "source.toolkit.fluxcd.io/v1", "HelmRepository", "c", there, spec=spec
    )
    text += release(
        chart=from_repository(verify=BY_KEY, sourceRef={"kind": "HelmRepository", "name": "c", **there})
    )
    rendered(repo.write({"all.yaml": text + trusting(theirs) + trusting(ours, there)}), status=1)
    rendered(repo.write({"all.yaml": text + trusting(ours) + trusting(theirs, there)}))


@unit_and_release
def test_keys_that_only_the_cluster_has(cluster, repo, images, ours, publish, declared):
    result = rendered(repo.write({"all.yaml": declared()}))
    assert "version: 1.0.0" in result.out
    assert result.err.count("was not verified") == 1
    (message,) = checked(repo)
    assert "was not verified" in message
    ours.sign(images, "1.0.0")
    assert "signers is not in the repository or the cluster" in cluster.sync(repo, status=1).out
    assert version(cluster) is None
    cluster.kubectl("apply", "-f", "-", stdin=trusting(ours))
    cluster.sync(repo)
    assert version(cluster) == "1.0.0"


@unit_and_release
def test_encrypted_keys_are_judged_only_with_a_key(repo, ours, age_key, publish, declared):
    keys = age_key.encrypt(trusting(ours), "keys.yaml", "--encrypted-regex", "^stringData$")
    repo.write({"all.yaml": declared(), "keys.yaml": keys})
    (message,) = checked(repo, "--no-keys")
    assert "was not verified: no key opens" in message
    (message,) = checked(repo, "--keys", age_key.file, status=1)
    assert "is not signed" in message


@from_artifact
@pytest.mark.parametrize("by_url", [False, True])
def test_a_folder_stands_in_only_for_a_preview(cluster, repo, images, ours, declared, tmp_path, form, by_url):

    files = {"app.yaml": config_map("app", version="1.0.0")} if form == "Kustomization" else chart_files()
    folder = Repository(tmp_path / "stand-in").write(files)
    option = f"--source={images.url if by_url else 'artifact'}={folder.path}"
    result = rendered(repo.write({"all.yaml": declared() + trusting(ours)}), option, "--offline")
    assert "version: 1.0.0" in result.out
    assert "was not verified: a folder stands in" in result.err
    assert codes(cluster.sync(repo, option, status=1)) == ["signature"]
    assert version(cluster) is None


@unit_and_release
def test_the_agent_judges_each_new_version_and_each_new_key(
    cluster, repo, images, ours, theirs, publish, declared, verifications, tmp_path
):
    def says(words):
        return agent.until(lambda: words in json.dumps(agent.status()))

    def polls():
        return (tmp_path / "registry.log").read_text().count("/tags/list")

    ours.sign(images, "1.0.0")
    first = repo.write({"all.yaml": declared(interval="1s"), "keys.yaml": trusting(ours)}).commit()
    with brisk_agent(cluster, repo, "--prune", "--git-poll-interval=1s") as agent:
        agent.synced(first)
        so_far = polls()
        agent.until(lambda: polls() > so_far + 1)
        assert (version(cluster), len(verifications())) == ("1.0.0", 1)

        publish("1.1.0")
        says("is not signed")
        assert version(cluster) == "1.0.0"
        ours.sign(images, "1.1.0")
        agent.until(lambda: version(cluster) == "1.1.0")

        repo.write({"keys.yaml": trusting(theirs)}).commit()
        says("no valid signature by a key")
        assert version(cluster) == "1.1.0"
        agent.synced(repo.write({"keys.yaml": trusting(ours)}).commit())


@unit_and_release
def test_the_agent_follows_keys_in_the_cluster(cluster, repo, images, ours, theirs, publish, declared):
    ours.sign(images, "1.0.0")
    cluster.kubectl("apply", "-f", "-", stdin=trusting(ours))
    commit = repo.write({"all.yaml": declared()}).commit()
    with brisk_agent(cluster, repo) as agent:
        agent.synced(commit)
        cluster.kubectl("apply", "-f", "-", stdin=trusting(theirs))
        agent.until(lambda: "no valid signature by a key" in json.dumps(agent.status()))


@each_form
def test_doctor_looks_for_cosign(repo, declared):
    for verify in (BY_KEY, None):
        found = keyhaul(
            "doctor", repo.write({"all.yaml": declared(verify)}).path, "--no-cluster", "-o", "json"
        ).json
        details = [each["detail"] for each in found["checks"] if each["name"] == "cosign"]
        assert [each.split()[0] for each in details] == (["3.0.4"] if verify else [])
