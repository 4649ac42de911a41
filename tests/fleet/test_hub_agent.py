"""One agent on three real API servers."""

from tests.support.agent import brisk_agent
from tests.support.argo import application_set
from tests.support.fleet import argo_unit, as_yaml, flux_unit, states
from tests.support.forker import forked
from tests.support.manifests import config_map

OPTIONS = ("--path", "root", "--prune", "--git-poll-interval", "1s")


def colour(cluster, name="web"):
    return (cluster.get("configmaps", name) or {}).get("data", {}).get("colour")


def steer(cluster, *words, **how):
    return forked(*words, "--kubeconfig", cluster.kubeconfig, "--name", cluster.name, **how)


def test_a_cluster_that_is_killed_stops_no_other_and_catches_up(cluster, spokes, repo, age_key):
    east, west = spokes
    logins = as_yaml(east.flux_secret("east")) + as_yaml(west.flux_secret("west"))
    units = "".join(flux_unit(cluster, name or "hub", name, "web") for name in (None, "east", "west"))
    repo.write({"root/logins.yaml": age_key.encrypt(logins), "root/units.yaml": units})
    first = repo.write({"web/all.yaml": config_map("web", colour="red") + config_map("old")}).commit()

    with brisk_agent(cluster, repo, *OPTIONS, "--keys", age_key.file) as agent:
        agent.synced(first)
        assert [colour(each) for each in (cluster, east, west)] == ["red"] * 3
        assert len({each.lease_holder() for each in (cluster, east, west)} - {None}) == 3
        uid = west.uid("configmaps", "web")

        west.kill()
        second = repo.write({"web/all.yaml": config_map("web", colour="blue")}).commit()
        agent.until(
            lambda: all((colour(each), each.names()) == ("blue", ["web"]) for each in (cluster, east))
        )
        east.patch("configmaps", "web", {"data": {"colour": "by hand"}})
        agent.until(lambda: colour(east) == "blue")
        agent.reaches(state="failed")
        assert {name: state for name, (state, _) in states(agent.status()).items()} == {
            "hub": "synced",
            "east": "synced",
            "west": "failed",
        }

        west.revive()
        agent.synced(second)
        assert (colour(west), west.names(), west.uid("configmaps", "web")) == ("blue", ["web"], uid)
    assert not any(each.box.token in line for each in spokes for line in agent.output)
    assert [each.lease_holder() for each in spokes] == [None, None]


def test_a_unit_on_a_spoke_is_steered_from_the_hub(cluster, spoke, repo):
    inner = flux_unit(cluster, "inner", path="leaf")
    units = flux_unit(cluster, "web", "spoke") + flux_unit(cluster, "nest", "spoke")
    repo.write({"root/all.yaml": units, "nest/all.yaml": inner})

    def paint(shade):
        files = {f"{path}/all.yaml": config_map(path, colour=shade) for path in ("web", "leaf")}
        return repo.write(files).commit()

    first = paint("red")
    with brisk_agent(cluster, repo, *OPTIONS) as agent:
        agent.synced(first)
        assert states(agent.status())["web"][0] == "paused"
        cluster.request("POST", cluster.path("secrets"), spoke.flux_secret())  # as Cluster API does
        agent.until(lambda: colour(spoke) == colour(spoke, "leaf") == "red")

        there = f"Kustomization/{cluster.name}/inner@{cluster.name}/spoke"
        agent.until(lambda: there in str(cluster.status("-o", "json").json["units"]))
        steer(cluster, "suspend", "web")
        steer(cluster, "suspend", there)
        agent.synced(paint("blue"))
        assert colour(spoke) == colour(spoke, "leaf") == "red"

        steer(cluster, "resume", "web")
        steer(cluster, "trigger", "web")
        assert (colour(spoke), colour(spoke, "leaf")) == ("blue", "red")
        steer(cluster, "resume", there)
        steer(cluster, "trigger", there)
        assert colour(spoke, "leaf") == "blue"

        with brisk_agent(spoke, repo, "--path", "leaf") as own:
            own.until(lambda: any("has another owner" in line for line in own.output))
        agent.synced(paint("green"))
        assert colour(spoke) == "green"


def test_gates_and_rollouts_hold_across_clusters(cluster, spokes, repo):
    logins = "".join(as_yaml(each.argo_secret(f"s{at}", cluster.name)) for at, each in enumerate(spokes))
    steps = [
        {"matchExpressions": [{"key": "on", "operator": "In", "values": [each]}]} for each in ("s0", "s1")
    ]
    rollout = application_set(
        [{"list": {"elements": [{"on": "s0"}, {"on": "s1"}]}}],
        "web-{{on}}",
        {"path": "web/{{on}}"},
        {"labels": {"on": "{{on}}"}},
        strategy={"type": "RollingSync", "rollingSync": {"steps": steps}},
    )
    rollout = rollout.replace("server: https://kubernetes.default.svc", "name: '{{on}}'")
    rollout = rollout.replace("shop", cluster.name).replace("argocd", cluster.name)
    units = rollout + argo_unit(cluster, "manual", "s1", syncPolicy={})
    repo.write({"manual/all.yaml": config_map("manual"), "web/s1/all.yaml": config_map("web", colour="red")})
    repo.write({"web/s0/all.yaml": config_map("Not_A_Name")}).commit()
    repo.write({"root/all.yaml": logins + units.replace("https://git.invalid/team/cluster.git", repo.url)})
    repo.commit()

    with brisk_agent(cluster, repo, *OPTIONS) as agent:
        agent.reaches(state="failed")
        agent.until(lambda: states(agent.status())["web-s1"][0] == "out-of-sync")
        assert spokes[1].names() == []

        agent.synced(repo.write({"web/s0/all.yaml": config_map("web", colour="red")}).commit())
        assert [each.names() for each in spokes] == [["web"], ["web"]]
        assert states(agent.status())["manual"] == ("out-of-sync", "s1")

        assert "1 created" in steer(cluster, "trigger", "manual").out
        assert spokes[1].names() == ["manual", "web"]
