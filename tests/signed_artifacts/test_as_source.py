"""An OCI artifact as SOURCE, and artifacts and sources that only the cluster knows."""

import hashlib
import io
import json
import tarfile
from contextlib import contextmanager

import pytest
import yaml

from keyhaul.errors import InputError
from keyhaul.source.open import open_source
from tests.support.agent import running_agent
from tests.support.command import keyhaul
from tests.support.flux import FLUX_SYSTEM
from tests.support.manifests import config_map, manifest
from tests.support.trees import flux_crd, kustomization

OWN = {"kind": "OCIRepository", "name": "fleet"}


def fleet(value, *objects):
    root = kustomization("app", sourceRef=OWN) + "".join(objects)
    return {"root/all.yaml": root, "app/all.yaml": config_map("app", value=value)}


def own_source(images, **spec):
    spec = {"url": images.url, "ref": {"tag": "latest"}, **spec}
    return manifest("source.toolkit.fluxcd.io/v1", "OCIRepository", "fleet", spec=spec)


@contextmanager
def serving_kind(cluster, kind, plural):
    definition = flux_crd("source", kind, plural, "v1")
    cluster.kubectl("apply", "--server-side", "-f-", stdin=definition)
    try:
        cluster.await_crd(f"{plural}.source.toolkit.fluxcd.io")
        yield
    finally:
        cluster.kubectl("delete", "-f-", stdin=definition)


def value(cluster):
    return (cluster.get("configmaps", "app") or {}).get("data", {}).get("value")


def test_tags_digests_and_ranges(images):
    digests = {tag: images.push(tag, {"v": tag})["digest"] for tag in ("latest", "1.0.0", "1.2.0", "2.0.0")}
    for suffix, ref, expected in (
        ("", None, "latest"),
        (":1.0.0", None, "1.0.0"),
        (f"@{digests['1.2.0']}", None, "1.2.0"),
        ("", digests["2.0.0"], "2.0.0"),
        ("", "1.x", "1.2.0"),
        ("", "<1.1", "1.0.0"),
    ):
        snapshot = open_source(images.url + suffix, ref)
        assert (snapshot.content("v").decode(), snapshot.origin.revision) == (expected, digests[expected])
    assert open_source(images.url, "<1.1", previous=snapshot) is snapshot
    with pytest.raises(InputError, match="and --ref names"):
        open_source(f"{images.url}:1.0.0", "latest")


def test_the_commands_that_read(images):
    old = images.push("old", {"a.yaml": config_map("app", value="before")})["digest"]
    images.push("new", {"a.yaml": config_map("app", value="after")})
    address = f"{images.url}:new"
    assert "after" in keyhaul("render", address).out
    changes = keyhaul("diff", address, "--base", "old", status=1).out
    assert "before" in changes
    assert f"against {old[:19]}:" in changes
    keyhaul("check", address)
    assert "ConfigMap" in keyhaul("explain", "a.yaml", "--in", address, "--no-cluster").out


def test_the_agent_follows_a_tag(cluster, images):
    first = images.push("latest", fleet("1", own_source(images)))["digest"]
    with running_agent(cluster, images.url, "--path", "root", "--git-poll-interval", "1s") as agent:
        agent.synced(first)
        assert value(cluster) == "1"
        agent.synced(images.push("latest", fleet("2", own_source(images)))["digest"])
        assert value(cluster) == "2"


def test_no_artifact_lifts_the_gate_of_the_last(cluster, images, ours, repo):
    keys = manifest("v1", "Secret", "keys", stringData={"cosign.pub": ours.public})
    gated = own_source(images, verify={"provider": "cosign", "secretRef": {"name": "keys"}}) + keys

    def sync(source=images.url, status=0):
        return cluster.sync(source, "--path", "root", "--adopt", status=status)

    images.push("latest", fleet("1", gated, config_map("plain")))
    sync(status=1)
    assert cluster.names() == []
    ours.sign(images, "latest")
    sync()
    images.push("latest", fleet("2", own_source(images)))
    sync(status=1)
    sync(repo.write({"root/a.yaml": config_map("app", value="3")}), status=1)
    assert value(cluster) == "1"
    ours.sign(images, "latest")
    sync()
    assert value(cluster) == "2"


def test_the_root_of_an_instance_is_synced_and_pruned(cluster, repo):
    patch = json.dumps([{"op": "add", "path": "/spec/commonMetadata", "value": {"labels": {"a": "b"}}}])
    spec = {
        "sync": {"kind": "OCIRepository", "url": "oci://127.0.0.1:1/fleet", "path": "root"},
        "kustomize": {"patches": [{"target": {"kind": "Kustomization"}, "patch": patch}]},
    }
    made = manifest("fluxcd.controlplane.io/v1", "FluxInstance", "flux", FLUX_SYSTEM, spec=spec)
    kept = made + config_map("a") + config_map("b")
    cluster.sync(repo.write({"root/a.yaml": kept + config_map("c")}), "--path", "root", "--prune")
    assert cluster.names() == ["a", "b", "c"]
    assert cluster.get("configmaps", "a")["metadata"]["labels"]["a"] == "b"
    cluster.sync(repo.write({"root/a.yaml": kept}), "--path", "root", "--prune")
    assert cluster.names() == ["a", "b"]


def test_an_artifact_that_only_the_cluster_has(cluster, repo, web):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        data = config_map("app", value="live").encode()
        (member := tarfile.TarInfo("app/a.yaml")).size = len(data)
        archive.addfile(member, io.BytesIO(data))
    web.files.write({"a.tar.gz": packed.getvalue()})
    path = f"/apis/source.toolkit.fluxcd.io/v1/namespaces/{cluster.name}/externalartifacts"
    repo.write({"root/a.yaml": kustomization("app", sourceRef={"kind": "ExternalArtifact", "name": "made"})})
    with serving_kind(cluster, "ExternalArtifact", "externalartifacts"):
        assert "no ArtifactGenerator makes" in cluster.sync(repo, "--path", "root", status=1).out
        body = yaml.safe_load(manifest("source.toolkit.fluxcd.io/v1", "ExternalArtifact", "made"))
        cluster.request("POST", path, body)

        def publish(digest):
            status = {
                "artifact": {"url": f"{web.url}/a.tar.gz", "digest": f"sha256:{digest}", "revision": "v1"}
            }
            cluster.request("PATCH", f"{path}/made/status", {"status": status})

        publish("0" * 64)
        assert "does not have the digest" in cluster.sync(repo, "--path", "root", status=1).out
        publish(hashlib.sha256(packed.getvalue()).hexdigest())
        cluster.sync(repo, "--path", "root")
        assert value(cluster) == "live"


def test_the_clusters_own_source_says_what_is_ignored(cluster, repo):
    files = {"root/a.yaml": kustomization("app"), "app/new.yaml": config_map("new")}
    repo.write(files | {"app/old.yaml": config_map("old")}).commit()
    spec = {"url": repo.url, "ignore": "/app/old.yaml", "suspend": True}  # that stopped Flux, and no more
    live = manifest("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", FLUX_SYSTEM, spec=spec)
    with serving_kind(cluster, "GitRepository", "gitrepositories"):
        text = manifest("v1", "Namespace", "flux-system") + live
        cluster.kubectl("-n", "flux-system", "apply", "--server-side", "-f-", stdin=text)
        cluster.sync(repo.url, "--path", "root")
    assert cluster.names() == ["new"]


def test_an_instance_for_another_path_is_no_success(cluster, images):
    spec = {"sync": {"kind": "OCIRepository", "url": images.url, "path": "other"}}
    made = manifest("fluxcd.controlplane.io/v1", "FluxInstance", "flux", FLUX_SYSTEM, spec=spec)
    files = {"root/a.yaml": made + config_map("a"), "other/b.yaml": config_map("b")}
    digest = images.push("latest", files)["digest"]
    assert "sync.path is not among" in cluster.sync(images.url, "--path", "root", status=1).out
    assert cluster.names() == ["a"]
    both = cluster.sync(images.url, "--path", "root", "--path", "other", "--adopt", "-o", "text")
    assert f"Synced at {digest[:19]}:" in both.out
    assert cluster.names() == ["a", "b"]
