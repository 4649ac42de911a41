"""spec.verify of a GitRepository that is fetched."""

import pytest

from keyhaul.build.context import RenderSettings
from tests.signed_commits.signing import git_repository, named, verify, words
from tests.support import helm
from tests.support.agent import running_agent
from tests.support.check import findings
from tests.support.cluster import codes
from tests.support.flux import kustomization
from tests.support.forker import forked
from tests.support.manifests import config_map, manifest, secret

ONLINE = RenderSettings()


@pytest.fixture
def declare(repo, server, vendor):
    vendor.write({"c.yaml": config_map("vendored")})

    def write(entries, ref=None, mode="HEAD", namespace="apps"):
        text = git_repository("v", namespace, server.url("vendor"), ref, verify=verify(mode))
        text += kustomization("app", "./", namespace=namespace, sourceRef=named("v"))
        keys = secret("signers", {"namespace": namespace}, **entries) if entries else ""
        return repo.write({"root/a.yaml": text + keys})

    return write


def render(repo, *options, refused=None):
    result = forked("render", repo.path, "--path=root", *options, status=1 if refused else 0)
    assert (refused or "") in result.err
    assert ("vendored" in result.out) == (not refused)
    return result


@pytest.mark.parametrize(("good", "stranger"), [("ann", "bob"), ("sam", "sue")])
def test_only_a_commit_by_a_key_of_the_secret_passes(declare, vendor, signers, good, stranger):
    entries = {"README": "no key", "broken.asc": "-----BEGIN PGP PUBLIC KEY BLOCK-----\n\nAAAA\n"}
    repo = declare(entries | signers[good].entries, mode="head")
    vendor.commit()
    render(repo, refused="is not signed")
    assert [each.code for each in findings(repo, "root", settings=ONLINE) if each.level == "error"].count(
        "unverified"
    ) == 1
    signers[stranger].commit(vendor)
    render(repo, refused="unknown")
    signers[good].commit(vendor)
    assert render(repo).err == ""


def test_ssh_keys_are_lines_of_authorized_keys(declare, vendor, sam, sue):
    repo = declare({"team.sshpub": f'# {sue.public}\nno-pty,from="a b" {sam.public}'})
    sam.commit(vendor)
    render(repo)
    sue.commit(vendor)
    render(repo, refused="unknown SSH key")
    render(declare({"keys.txt": sue.public}), refused="holds no public key")


@pytest.mark.parametrize("signer", ["ann", "sam"])
@pytest.mark.parametrize("ref", [{"tag": "v1.0.0"}, {"semver": "1.x"}, {"name": "refs/tags/v1.0.0"}])
def test_a_tag_is_verified_by_its_own_signature(declare, vendor, signers, signer, ref):
    entries = signers[signer].entries
    vendor.commit()
    signers[signer].tag(vendor, "v1.0.0")
    render(declare(entries, ref, "Tag"))
    render(declare(entries, ref, "TagAndHEAD"), refused="is not signed")
    signers[signer].commit(vendor)
    signers[signer].tag(vendor, "v1.0.0")
    render(declare(entries, ref, "TagAndHEAD"))


def test_a_signed_commit_is_no_signed_tag(declare, vendor, sam, sue):
    commit = sam.commit(vendor)
    repo = declare(sam.entries, {"tag": "v1"}, "Tag")
    vendor.git("tag", "v1")
    render(repo, refused="tag v1 is not signed")
    vendor.git("tag", "--force", "--annotate", "--message=Release", "v1")
    render(repo, refused="tag v1 is not signed")
    sue.tag(vendor, "v1")
    render(repo, refused="tag v1 is signed by the unknown SSH key")
    render(declare(sam.entries, {"tag": "v1"}, "HEAD"))
    sam.tag(vendor, "v1")
    for ref in ({"branch": "main"}, {"commit": commit, "tag": "v1"}):
        render(declare(sam.entries, ref, "Tag"), refused="the ref names none")


def test_an_included_repository_is_verified(repo, server, vendor, sam):
    vendor.write({"c.yaml": config_map("vendored")}).commit()
    text = git_repository("v", "apps", server.url("vendor"), verify=verify())
    text += git_repository("own", "apps", repo.url, include=[{"repository": {"name": "v"}}])
    text += kustomization("app", "./v", namespace="apps", sourceRef=named("own"))
    repo.write({"root/a.yaml": text + secret("signers", {"namespace": "apps"}, **sam.entries)}).commit()
    render(repo, refused="GitRepository/apps/v requires a signature")
    sam.commit(vendor)
    render(repo)


def test_a_chart_from_git_is_verified(repo, server, vendor, sam):
    vendor.write(helm.chart_of("app", config_map("vendored"))).commit()
    text = git_repository("v", "default", server.url("vendor"), verify=verify())
    text += helm.release(chart={"spec": {"chart": "./charts/app", "sourceRef": named("v")}})
    repo.write({"root/a.yaml": text + secret("signers", **sam.entries)})
    render(repo, "--expand-charts", refused="is not signed")
    sam.commit(vendor)
    render(repo, "--expand-charts")


def test_another_ref_of_the_synced_repository_fails_only_its_units(repo, cluster, sam):
    text = git_repository("own", cluster.name, repo.url, {"branch": "stable"}, verify=verify())
    text += kustomization("app", "./app", namespace=cluster.name, sourceRef=named("own"))
    repo.write({"root/a.yaml": text + secret("signers", **sam.entries), "app/c.yaml": config_map("app")})
    repo.git("branch", "stable", repo.commit())
    assert codes(cluster.sync(repo.url, "--path=root", status=1)) == ["signature"]
    assert (cluster.names(), cluster.names("secrets")) == ([], ["signers"])
    repo.git("branch", "--force", "stable", sam.commit(repo))
    repo.commit()
    cluster.sync(repo.url, "--path=root")
    assert cluster.names() == ["app"]


def test_keys_that_only_the_cluster_has(declare, vendor, cluster, sam):
    sam.commit(vendor)
    repo = declare({}, namespace=cluster.name)
    assert "was not verified" in render(repo).err
    assert [(each.code, each.level) for each in findings(repo, "root", settings=ONLINE)] == [
        ("not-checked", "warning")
    ]
    assert "signers is not in the repository or the cluster" in words(
        cluster.sync(repo, "--path=root", status=1)
    )
    cluster.kubectl("apply", "-f-", stdin=secret("signers", {"namespace": cluster.name}, **sam.entries))
    cluster.sync(repo, "--path=root")
    vendor.remove("c.yaml")
    vendor.write({"d.yaml": config_map("unsigned")}).commit()
    assert codes(cluster.diff(repo, "--path=root", status=2)) == ["signature"]
    assert codes(cluster.sync(repo, "--path=root", "--prune", status=1))[0] == "signature"
    assert cluster.names() == ["vendored"]


@pytest.mark.parametrize("by_url", [False, True])
def test_a_stand_in_is_previewed_as_it_is_and_synced_only_as_a_signed_commit(
    declare, vendor, server, cluster, sam, by_url
):
    repo = declare(sam.entries, namespace=cluster.name)
    options = "--path=root", f"--source={server.url('vendor') if by_url else 'v'}={vendor.path}"
    assert "no Git checkout" in render(repo, options[1]).err
    assert "no Git checkout" in words(cluster.sync(repo, *options, status=1))
    vendor.commit()
    assert "is not signed" in render(repo, options[1]).err
    assert "is not signed" in words(cluster.sync(repo, *options, status=1))
    sam.commit(vendor)
    vendor.write({"d.yaml": config_map("uncommitted")})
    assert "d.yaml differs" in words(cluster.sync(repo, *options, status=1))
    assert cluster.names() == []
    vendor.remove("d.yaml")
    cluster.sync(repo, *options)
    assert cluster.names() == ["vendored"]


def test_the_agent_asks_again_for_each_commit_and_each_change_of_keys(declare, vendor, cluster, sam, sue):
    def trust(signer):
        keys = secret("signers", {"namespace": cluster.name}, **{"key.sshpub": signer.public})
        cluster.kubectl("apply", "-f-", stdin=keys)

    def refused(text):
        agent.until(lambda: text in str(agent.status()["errors"]))

    trust(sam)
    sam.commit(vendor)
    repo = declare({}, namespace=cluster.name)
    revision = repo.commit()
    with running_agent(cluster, repo, "--path=root", "--git-poll-interval=1s") as agent:
        agent.synced(revision)
        refused(vendor.commit()[:12])  # with the same files
        sue.commit(vendor.write({"d.yaml": config_map("rotated")}))
        refused("unknown SSH key")
        assert cluster.names() == ["vendored"]
        trust(sue)
        agent.until(lambda: "rotated" in cluster.names())
        agent.synced(revision)
        trust(sam)
        refused("unknown SSH key")


@pytest.mark.parametrize("name", ["v", "oci://127.0.0.1:1/vendor"])
def test_a_folder_in_place_of_a_signed_artifact_is_only_previewed(repo, vendor, cluster, name):
    spec = {"url": "oci://127.0.0.1:1/vendor", "verify": {"secretRef": {"name": "signers"}}}
    text = manifest(
        "source.toolkit.fluxcd.io/v1", "OCIRepository", "v", {"namespace": cluster.name}, spec=spec
    )
    text += kustomization(
        "app", "./", namespace=cluster.name, sourceRef={"kind": "OCIRepository", "name": "v"}
    )
    repo.write({"root/a.yaml": text})
    stand_in = f"--source={name}={vendor.write({'c.yaml': config_map('vendored')}).path}"
    assert "was not verified" in render(repo, stand_in).err
    assert codes(cluster.sync(repo, "--path=root", stand_in, status=1)) == ["signature"]
    assert cluster.names() == []
