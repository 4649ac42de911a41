"""What may be deleted after a failed install or upgrade: only what that attempt made."""

import gzip
import json
import time
from base64 import b64decode, b64encode

import pytest

from tests.support.cluster import actions, eventually, results
from tests.support.helm import history, release
from tests.support.manifests import annotated, config_map, manifest, secret

NO_WAIT = {"disableWait": True}  # no claim is ever bound here
REMEDIATE = {"remediation": {"remediateLastFailure": True}}
CLAIM = manifest(
    "v1",
    "PersistentVolumeClaim",
    "data",
    spec={"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
)
# It fails at once, when all the objects have been applied.
BAD_HOOK = config_map("Not_A_Name", annotated("helm.sh/hook", "post-install,post-upgrade"))


@pytest.fixture
def declare(repo):
    def write(*objects, **spec):
        chart = "apiVersion: v2\nname: app\nversion: 1.0.0\n"
        templates = config_map("app") + "".join(objects)
        files = {"chart/Chart.yaml": chart, "chart/templates/all.yaml": templates}
        return repo.write(files | {"stays.yaml": secret("stays"), "app.yaml": release(**spec)})

    return write


def next_second():
    """The API server's times are in whole seconds."""
    now = int(time.time())
    eventually(lambda: int(time.time()) > now)


@pytest.fixture
def older(cluster):
    """An object that someone made by hand, and that the chart declares too."""
    cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": "older"}})
    next_second()
    return config_map("older")


def has_claim(cluster):
    return "deletionTimestamp" not in cluster.get("persistentvolumeclaims", "data")["metadata"]


def test_remediating_an_install_spares_what_it_took_over_and_what_holds_data(
    cluster, declare, older, either_helm
):
    failed = cluster.sync(declare(older, CLAIM, BAD_HOOK, install=NO_WAIT | REMEDIATE), status=1)
    assert "; uninstalled" in failed.err
    assert (cluster.names(), has_claim(cluster), cluster.names("secrets")) == (["older"], True, ["stays"])
    assert f"left in the cluster: ConfigMap/{cluster.name}/older, PersistentVolumeClaim/" in failed.err
    assert actions(cluster.sync(declare(older, CLAIM, install=NO_WAIT)))["app"] == "created"


@pytest.mark.parametrize(("strategy", "left"), [("rollback", ["app", "older"]), ("uninstall", ["older"])])
def test_remediating_an_upgrade_spares_what_it_took_over(cluster, declare, older, strategy, left):
    cluster.sync(declare())
    upgrade = {"remediation": {"remediateLastFailure": True, "strategy": strategy}, "cleanupOnFail": True}
    cluster.sync(declare(older, config_map("made"), BAD_HOOK, upgrade=upgrade), status=1)
    assert cluster.names() == left


def test_pruning_an_install_that_never_worked_deletes_what_its_first_attempt_made(cluster, declare, older):
    repo = declare(older, BAD_HOOK, maxHistory=2)
    cluster.sync(repo, status=1)
    next_second()
    for _ in range(2):
        cluster.sync(repo, status=1)
    assert "sh.helm.release.v1.app.v1" not in cluster.names("secrets")
    repo.remove("app.yaml")
    assert (actions(cluster.sync(repo, "--prune"))["app"], cluster.names()) == ("pruned", ["older"])


def pruned(result):
    return sorted(name for name, action in actions(result).items() if action == "pruned")


def test_what_an_unfinished_upgrade_left_is_shown_and_then_deleted_with_proof(cluster, declare, older):
    cluster.sync(declare())
    spared = {
        "kept": annotated("helm.sh/resource-policy", "keep"),
        "opted-out": annotated("keyhaul.dev/prune", "disabled"),
        "passed-on": None,
        "plain": None,
    }
    objects = [config_map(name, metadata) for name, metadata in spared.items()]
    cluster.sync(
        declare(*objects, older, CLAIM, config_map("stray"), config_map("wanted"), BAD_HOOK, upgrade=NO_WAIT),
        status=1,
    )
    cluster.patch("configmaps", "passed-on", {"metadata": annotated("meta.helm.sh/release-name", "other")})
    repo = declare(config_map("wanted")).write({"plain.yaml": config_map("plain")})
    stale = cluster.sync(repo, "--dry-run")
    assert (actions(stale)["stray"], actions(stale)["data"], pruned(stale)) == ("stale", "stale", [])
    assert pruned(cluster.sync(repo, "--dry-run", "--prune", status=1)) == ["stray"]
    # As a killed run leaves it; helm then refuses even a dry run.
    path = cluster.path("secrets", "sh.helm.release.v1.app.v2")
    cluster.request("PATCH", path, as_pending(cluster.request("GET", path)))
    assert (
        "not validated"
        in results(cluster.sync(repo, "--dry-run", "--prune", "--adopt"))["HelmRelease/app"]["reason"]
    )
    assert (actions(cluster.sync(repo))["stray"], "stray" in cluster.names()) == ("stale", True)

    last = cluster.sync(repo, "--prune", status=1)
    assert (pruned(last), actions(last)["data"]) == (["stray"], "held")
    assert (cluster.names(), has_claim(cluster)) == (sorted(["app", "older", "wanted", *spared]), True)
    assert history(cluster) == ["superseded", "failed", "deployed"]


def as_pending(stored):
    record = json.loads(gzip.decompress(b64decode(b64decode(stored["data"]["release"]))))
    record["info"]["status"] = "pending-upgrade"
    packed = b64encode(b64encode(gzip.compress(json.dumps(record).encode()))).decode()
    return {"metadata": {"labels": {"status": "pending-upgrade"}}, "data": {"release": packed}}
