"""spec.verify of the GitRepository that stands for the synced revision."""

import pytest

from tests.signed_commits.signing import git_repository, named, verify, words
from tests.support.agent import running_agent
from tests.support.check import findings
from tests.support.cluster import codes
from tests.support.flux import kustomization
from tests.support.forker import forked
from tests.support.manifests import config_map, manifest, secret


class Fleet:
    def __init__(self, repo, cluster, is_bootstrap):
        self.repo, self.cluster = repo, cluster
        self.source, self.namespace = ("flux-system",) * 2 if is_bootstrap else ("own", cluster.name)
        self.secret, self.record = f"signers-{cluster.name}", f"keyhaul-{cluster.name}.signers"
        units = self.unit("app", "./app") + (self.unit("root", "./root") if is_bootstrap else "")
        repo.write({"root/units.yaml": units, "app/c.yaml": config_map("app")})
        self.declare("first").require()

    def unit(self, name, path):
        return kustomization(name, path, namespace=self.namespace, sourceRef=named(self.source))

    def require(self, mode="HEAD", ref=None):
        spec = {"verify": verify(mode, self.secret)} if mode else {}
        text = git_repository(self.source, self.namespace, self.repo.url, ref, **spec)
        return self.repo.write({"root/source.yaml": text})

    def keys(self, signer):
        return secret(self.secret, {"namespace": self.namespace}, **{"key.sshpub": signer.public})

    def trust(self, signer, folder="root"):
        return self.repo.write({f"{folder}/keys.yaml": self.keys(signer)})

    def trust_in_cluster(self, signer):
        text = manifest("v1", "Namespace", self.namespace) + self.keys(signer)
        self.cluster.kubectl("-n", self.namespace, "apply", "--server-side", "-f-", stdin=text)

    def declare(self, name):
        self.repo.write({"root/c.yaml": config_map(name)})
        return self

    def sync(self, *options, source=None, refused=None):
        before = self.cluster.names()
        options = "--path=root", "--prune", "--allow-mass-prune", *options
        result = self.cluster.sync(source or self.repo.url, *options, status=1 if refused else 0)
        if refused:
            assert (codes(result), self.cluster.names()) == (["signature"], before)
            assert refused in words(result)
        return result


@pytest.fixture
def fleet(repo, cluster):
    return Fleet(repo, cluster, is_bootstrap=False)


@pytest.fixture(params=[True, False], ids=["bootstrap", "by-url"])
def either(request, repo, cluster):
    return Fleet(repo, cluster, is_bootstrap=request.param)


@pytest.mark.parametrize("folder", ["root", "app"])
def test_nothing_of_an_unsigned_revision_is_applied_or_pruned(either, repo, cluster, sam, folder):
    either.trust(sam, folder).commit()
    either.sync(refused="is not signed")
    sam.commit(repo)
    assert either.sync().json["warnings"] == []
    assert cluster.names() == ["app", "first"]
    either.declare("second").repo.commit()
    either.sync(refused="is not signed")
    either.sync("--dry-run", refused="is not signed")
    either.sync("--no-follow", refused="is not signed")
    assert codes(cluster.diff(repo.url, "--path=root", status=2)) == ["signature"]
    sam.commit(repo)
    either.sync()
    assert cluster.names() == ["app", "second"]


def test_a_commit_cannot_open_the_gate_for_itself(either, repo, cluster, sam, sue):
    good = sam.commit(either.trust(sam))
    either.sync()
    for change in (
        lambda: either.require(None),
        lambda: either.trust(sue),
        lambda: repo.remove("root/source.yaml", "root/units.yaml", "root/keys.yaml"),
    ):
        repo.git("reset", "--hard", good)
        change()
        sue.commit(either.declare("second").repo)
        either.sync(refused="unknown SSH key")
        either.sync("--git-verify-signatures-mode=none", "--adopt", refused="unknown SSH key")


def test_a_signed_commit_may_change_the_keys_or_lift_the_gate(either, repo, cluster, sam, sue):
    sam.commit(either.trust(sam))
    either.sync()
    rotation = sam.commit(either.trust(sue))
    either.sync("--dry-run")
    either.sync()
    either.sync()  # it stays accepted, although its own keys would refuse it
    sam.commit(either.declare("second").repo)
    either.sync(refused="unknown SSH key")
    repo.git("reset", "--hard", rotation)
    sue.commit(either.require(None))
    either.sync()
    either.declare("unsigned").repo.commit()
    either.sync()
    assert cluster.names() == ["app", "unsigned"]


def test_a_broken_unit_does_not_lift_what_it_declared(fleet, repo, cluster, sam):
    fleet.trust(sam)
    (repo.path / "infra").mkdir()
    repo.git("init", "--quiet", "--initial-branch=main")
    for name in ("source.yaml", "keys.yaml"):
        (repo.path / "root" / name).rename(repo.path / "infra" / name)
    sam.commit(repo.write({"root/infra.yaml": kustomization("infra", "./infra")}))
    fleet.sync()
    sam.commit(repo.write({"infra/broken.yaml": "a: [\n"}))
    assert "signature" not in codes(cluster.sync(repo.url, "--path=root", status=1))
    fleet.declare("second").repo.commit()
    fleet.sync(refused="is not signed")


def test_whoever_lost_the_key_deletes_the_record(fleet, cluster, sam, sue):
    sam.commit(fleet.trust(sam))
    fleet.sync()
    sue.commit(fleet.trust(sue))
    command = f"kubectl -n keyhaul delete secret {fleet.record}"
    (advice,) = fleet.sync(refused="unknown SSH key").json["errors"][0]["details"]
    assert f"`{command}`, which switches the gate off" in advice
    cluster.kubectl(
        "-n", "keyhaul", "patch", "secret", fleet.record, "-p", '{"stringData": {"signers": "["}}'
    )
    assert command in cluster.sync(fleet.repo.url, "--path=root", status=1).json["errors"][0]["hint"]
    cluster.kubectl(*command.split()[1:])
    fleet.sync()
    fleet.declare("second").repo.commit()
    assert command not in str(fleet.sync(refused="is not signed").json)


def test_a_commit_cannot_replace_keys_that_only_the_cluster_has(either, repo, sam, sue):
    sam.commit(repo)
    assert [(each.code, each.level) for each in findings(repo, "root")] == [("not-checked", "warning")]
    either.sync(refused="is not in the repository or the cluster")
    either.trust_in_cluster(sam)
    either.sync()
    sue.commit(either.trust(sue))
    either.sync(refused="unknown SSH key")


def test_a_folder_is_previewed_as_it_is_and_synced_only_as_a_signed_commit(either, repo, cluster, sam):
    def levels():
        return [(each.code, each.file) for each in findings(repo, "root") if "signature" in each.message]

    either.trust(sam).write({".gitignore": "*.tmp\n", "notes.tmp": ""}).commit()
    assert levels() == [("unverified", "root/source.yaml")]
    assert "is not signed" in forked("render", repo.path, "--path=root").err
    assert "is not signed" in forked("render", repo.url, "--path=root", status=1).err
    either.sync(source=repo, refused="is not signed")
    sam.commit(repo)
    assert levels() == []
    either.sync(source=repo)
    repo.git("update-index", "--assume-unchanged", "root/c.yaml")
    either.declare("uncommitted")
    assert levels() == [("not-checked", "root/source.yaml")]
    shown = cluster.diff(repo, "--path=root", status=1).json
    assert "uncommitted" in str(shown["objects"])
    assert "root/c.yaml differs" in str(shown["warnings"])
    either.sync(source=repo, refused="root/c.yaml differs")
    either.sync("--ref=HEAD", source=repo)
    assert cluster.names() == ["app", "first"]


def test_no_signature_covers_a_file_that_git_ignores(fleet, repo, cluster, sam):
    files = {".gitignore": "local.yaml\n", "app/local.yaml": config_map("local")}
    sam.commit(fleet.trust(sam).write(files | {"app/kustomization.yaml": "resources: [local.yaml]\n"}))
    fleet.sync(source=repo, refused="app/local.yaml is used and Git ignores it")
    cluster.sync(repo.url, "--path=root", status=1)  # now the gate comes before the render
    assert "no signature covers it" in words(cluster.sync(repo, "--path=root", status=1))
    assert "local" not in cluster.names()


def test_a_bootstrap_on_signed_tags(repo, cluster, sam):
    fleet = Fleet(repo, cluster, is_bootstrap=True)
    fleet.require("Tag", {"semver": "1.x"})
    fleet.trust(sam).commit()
    sam.tag(repo, "v1.0.0")
    fleet.sync()
    fleet.declare("second").repo.commit()
    fleet.sync(refused="the tag v1.0.0 is not at commit")
    assert [each.level for each in findings(repo, "root") if "signature" in each.message] == ["warning"]
    repo.git("tag", "v1.1.0")
    fleet.sync("--ref=v1.1.0", refused="tag v1.1.0 is not signed")
    sam.tag(repo, "v1.1.0")
    fleet.sync("--ref=v1.1.0")
    assert cluster.names() == ["app", "second"]


def test_a_tenant_cannot_stop_the_sync(repo, cluster, sam):
    home = {"namespace": cluster.name}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    subjects = [{"kind": "ServiceAccount", "name": "tenant", **home}]
    root = manifest("v1", "ServiceAccount", "tenant") + config_map("platform")
    root += manifest("rbac.authorization.k8s.io/v1", "RoleBinding", "tenant", roleRef=role, subjects=subjects)
    source = named("flux-system") | {"namespace": "flux-system"}
    root += kustomization("t", "./t", namespace=cluster.name, sourceRef=source, serviceAccountName="tenant")
    own = git_repository("own", cluster.name, repo.url, verify=verify()) + secret("signers", **sam.entries)
    own += kustomization("app", "./app", namespace=cluster.name, sourceRef=named("own"))
    repo.write({"root/a.yaml": root, "t/a.yaml": own, "app/c.yaml": config_map("app")}).commit()
    assert codes(cluster.sync(repo.url, "--path=root", status=1)) == ["signature"]
    assert cluster.names() == ["platform"]
    sam.commit(repo)
    cluster.sync(repo.url, "--path=root")
    repo.write({"root/b.yaml": config_map("later")}).commit()
    assert codes(cluster.sync(repo.url, "--path=root", status=1)) == ["signature"]
    assert cluster.names() == ["app", "later", "platform"]


def test_the_agent_follows_rotated_and_revoked_keys(fleet, repo, cluster, sam, sue):
    def refused(text):
        agent.until(lambda: text in str(agent.status()["errors"]))

    fleet.trust_in_cluster(sam)
    repo.commit()
    with running_agent(cluster, repo, "--path=root", "--git-poll-interval=1s") as agent:
        refused("is not signed")
        assert cluster.names() == []
        agent.synced(sam.commit(repo))
        fleet.trust_in_cluster(sue)
        refused("unknown SSH key")
        agent.synced(sue.commit(repo))
        fleet.declare("unsigned")
        refused(fleet.require(None).commit()[:12])
        repo.git("reset", "--hard", "HEAD~")
        agent.synced(sue.commit(fleet.trust(sam)))  # from now on the repository has the keys
        refused(sue.commit(fleet.declare("revoked").repo)[:12])
        agent.synced(sam.commit(fleet.declare("second").repo))
    assert cluster.names() == ["app", "first", "second"]
