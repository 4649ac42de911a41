"""Logins that part, and spokes that come and go at awkward moments."""

import json

import pytest

from tests.support.agent import brisk_agent
from tests.support.fleet import Spoke, as_yaml, flux_unit, kube_config, states
from tests.support.flux import kustomization
from tests.support.forker import forked
from tests.support.helm import BOOTSTRAP, installed, released
from tests.support.manifests import config_map, manifest

OPTIONS = ("--path", "root", "--prune")


def login(cluster, name, **changes):
    """With `changes` to the kubeconfig's cluster."""
    body = Spoke.flux_secret(cluster, name)
    config = json.loads(body["stringData"]["value"])
    config["clusters"][0]["cluster"] |= changes
    return as_yaml(body | {"stringData": {"value": json.dumps(config)}})


def another_login(cluster, name):
    return login(cluster, name, **{"tls-server-name": "127.0.0.1"})


def test_a_login_that_parts_from_its_copy_takes_its_objects_along(cluster, spoke, repo):
    units = login(spoke, "a") + flux_unit(cluster, "own", "a") + flux_unit(cluster, "web", "b")
    repo.write({f"{name}/all.yaml": config_map(name) for name in ("own", "web")})
    repo.write(
        {"root/all.yaml": units, "root/b.yaml": login(spoke, "b"), **released("db", **kube_config("b"))}
    )
    cluster.sync(repo, *OPTIONS)
    uids = {name: spoke.uid("configmaps", name) for name in ("db", "own", "web")}

    repo.write({"root/b.yaml": login(spoke, "b", server="https://127.0.0.1:1")})
    cluster.sync(repo, *OPTIONS, status=1)
    repo.write({"root/b.yaml": another_login(spoke, "b"), "web/all.yaml": "kind: ["})
    cluster.sync(repo, *OPTIONS, "--allow-mass-prune", status=1)
    assert {name: spoke.uid("configmaps", name) for name in spoke.names()} == uids

    cluster.sync(repo.write({"web/all.yaml": config_map("web", colour="blue")}), *OPTIONS)
    assert {name: spoke.uid("configmaps", name) for name in spoke.names()} == uids
    assert (spoke.get("configmaps", "web")["data"], installed(spoke)) == ({"colour": "blue"}, ["db"])


@pytest.mark.parametrize("is_leaving_the_hubs_login", [True, False])
def test_an_object_that_moves_between_logins_is_not_deleted(cluster, repo, is_leaving_the_hubs_login):
    old, new = ("own", "other") if is_leaving_the_hubs_login else ("other", "own")
    room = f"{cluster.name}-room"
    where = {"namespace": cluster.name, "sourceRef": BOOTSTRAP}
    units = kustomization("own", "own", **where) + kustomization(
        "other", "other", **where, **kube_config("itself")
    )
    repo.write({"root/all.yaml": login(cluster, "itself") + units})
    repo.write({f"{name}/all.yaml": config_map(name, {"namespace": cluster.name}) for name in (old, new)})
    data, inside = config_map("data", {"namespace": cluster.name}), config_map("inside", {"namespace": room})
    repo.write({f"{old}/data.yaml": data + manifest("v1", "Namespace", room) + inside})
    cluster.sync(repo, *OPTIONS)
    uid = cluster.uid("configmaps", "data")

    repo.remove(f"{old}/data.yaml")
    repo.write({f"{new}/data.yaml": data + inside})
    result = cluster.sync(repo, *OPTIONS, "--allow-mass-prune", status=1).json

    assert cluster.uid("configmaps", "data") == uid
    assert {state for state, _ in states(result).values()} == {"synced"}
    assert [each["details"] for each in result["errors"]] == [[f"Namespace/{room}"]]


def test_suspended_units_do_not_fail_with_their_cluster(cluster, spoke, repo):
    units = flux_unit(cluster, "web", "spoke") + flux_unit(cluster, "db", "spoke", "web", suspend=True)
    repo.write({"root/all.yaml": units, "web/all.yaml": config_map("web")})
    repo.write({"root/login.yaml": login(spoke, "spoke", server="https://127.0.0.1:1")})

    found = states(cluster.sync(repo, *OPTIONS, status=1).json)
    assert (found["web"][0], found["db"][0]) == ("failed", "paused")

    forked("suspend", "web", "--kubeconfig", cluster.kubeconfig, "--name", cluster.name)
    result = cluster.sync(repo, *OPTIONS).json
    assert {state for state, _ in states(result).values()} == {"paused"}
    assert "unavailable" in [each["code"] for each in result["warnings"]]


# The first connection fails. The second has rendered, and then stands still until the hub has a newer tree.
_SLOW_TO_COME_BACK = """
import asyncio, os
from keyhaul.engine.link import Link
from keyhaul.errors import UnavailableError
render, calls = Link._render, []
async def slowly(self, reader):
    calls.append(spoke := self.spoke)
    if len(calls) == 1:
        raise UnavailableError("it is down")
    rendered = await render(self, reader)
    if len(calls) == 2:
        os.write(1, b"coming back\\n")
        while self.spoke is spoke:
            await asyncio.sleep(0.05)
    return rendered
Link._render = slowly
"""


def test_a_commit_reaches_a_spoke_that_is_just_coming_back(cluster, spoke, repo):
    repo.write({"root/all.yaml": login(spoke, "spoke") + flux_unit(cluster, "web", "spoke")})
    repo.write({"web/all.yaml": config_map("web", colour="red")}).commit()

    with brisk_agent(cluster, repo, *OPTIONS, "--git-poll-interval=1s", prelude=_SLOW_TO_COME_BACK) as agent:
        agent.until(lambda: "coming back\n" in agent.output)
        agent.synced(repo.write({"web/all.yaml": config_map("web", colour="blue")}).commit())
        assert spoke.get("configmaps", "web")["data"] == {"colour": "blue"}


# A spoke's session takes until the hub lets go of it to clean up.
_SLOW_TO_END = """
import asyncio, os
from keyhaul.engine.link import Link
end, end_session, ended = Link.end, Link._end_session, []
def noted(self):
    ended.append(self)
    self.task.add_done_callback(lambda _: os.write(1, b"the link has ended\\n"))
    end(self)
async def slowly(self, session):
    await end_session(self, session)
    os.write(1, b"cleaning up\\n")
    while not ended:
        await asyncio.sleep(0.05)
Link.end, Link._end_session = noted, slowly
"""


def test_a_link_that_is_replaced_while_it_loses_its_lease_ends(cluster, spoke, repo):
    repo.write({"root/all.yaml": login(spoke, "spoke") + flux_unit(cluster, "web", "spoke")})
    revision = repo.write({"web/all.yaml": config_map("web")}).commit()

    with brisk_agent(cluster, repo, *OPTIONS, "--git-poll-interval=1s", prelude=_SLOW_TO_END) as agent:
        agent.synced(revision)
        path = f"/apis/coordination.k8s.io/v1/namespaces/keyhaul/leases/keyhaul-{cluster.name}"
        spoke.request("PATCH", path, {"spec": {"holderIdentity": "another"}})
        agent.until(lambda: "cleaning up\n" in agent.output)
        spoke.request("PATCH", path, {"spec": {"holderIdentity": None}})

        units = another_login(spoke, "spoke") + flux_unit(cluster, "web", "spoke")
        revision = repo.write({"root/all.yaml": units}).commit()
        agent.until(lambda: "the link has ended\n" in agent.output)
        agent.synced(revision)
