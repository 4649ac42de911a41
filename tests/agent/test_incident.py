"""One night's incident from end to end, with real Pods."""

import pytest

from tests.support.agent import brisk_agent
from tests.support.forker import forked
from tests.support.helm import BOOTSTRAP, chart_of, release
from tests.support.keys import SECRET_DATA
from tests.support.manifests import config_map, secret, workload
from tests.support.pods import crashing, play_kubelet, running, sandbox_with_pods
from tests.support.trees import folders, kustomization

_DEPLOYMENT = workload("shop", replicas=1).replace("example.invalid/image", "{{ .Values.image }}")
_LOGIN = secret("login", password="PASSWORD").replace("PASSWORD", "{{ .Values.password | quote }}")
_RELEASE = {
    "chart": {"spec": {"chart": "./charts/shop", "sourceRef": BOOTSTRAP}},
    "valuesFrom": [{"kind": "Secret", "name": "values"}],
}


@pytest.fixture(scope="module")
def api_server(isolated):
    with sandbox_with_pods() as box:
        yield box


def test_a_broken_release_is_found_rolled_back_and_resumed(cluster, repo, age_key):
    unit, said = f"HelmRelease/{cluster.name}/shop", []

    def commit(subject, image, password, **files):
        values = secret("values", **{"values.yaml": f"password: {password}"})
        repo.write(folders(**files)).write(
            {
                "root/shop.yaml": release("shop", values={"image": image}, **_RELEASE),
                "root/values.yaml": age_key.encrypt(values, "a.yaml", *SECRET_DATA),
            }
        ).commit()
        repo.git(
            "commit", "--quiet", "--amend", f"--message={subject}", "--author=Night shift <a@example.invalid>"
        )
        repo.git("branch", "--force", "live")
        return repo.git("rev-parse", "HEAD")

    def keyhaul(*words, **how):
        result = forked(*words, "--kubeconfig", cluster.kubeconfig, "--name", cluster.name, **how)
        said.append(result.out + result.err)
        return result

    def shop():
        return next(each for each in agent.status()["units"] if each["name"] == unit)

    def image():
        return cluster.get("deployments", "shop")["spec"]["template"]["spec"]["containers"][0]["image"]

    def an_agent():
        options = ("--path=root", "--ref=live", "--prune", "--git-poll-interval=1s", "--keys", age_key.file)
        return brisk_agent(cluster, repo, *options)

    repo.write(chart_of("shop", _DEPLOYMENT, _LOGIN) | folders(root=kustomization("other")))
    good = commit("Open the shop", "shop:1", "canary-old", other=config_map("other", step="1"))
    with an_agent() as agent:
        play_kubelet(cluster, "shop:1", running())
        agent.synced(good)
        agent.until(lambda: shop().get("health") == "healthy")
        uid = cluster.uid("deployments", "shop")

        bad = commit("Take the new build", "shop:2", "canary-new")
        play_kubelet(cluster, "shop:2", crashing(3))
        agent.until(lambda: "crash loop" in agent.get("/")[1])
        agent.until(lambda: "crash loop" in keyhaul("status", "shop", status=None).out)

        keyhaul("rollback", "shop", status=1)  # there is no terminal to ask on
        assert image() == "shop:2"
        back = keyhaul("rollback", "shop", "--yes")
        images = [(line[0], line.split()[-1]) for line in back.out.splitlines() if "].image" in line]
        assert (images, "data.password" in back.err) == ([("-", '"shop:2"'), ("+", '"shop:1"')], True)
        assert (image(), cluster.secret("login")["password"]) == ("shop:1", "canary-old")

        moved_on = commit("Change another unit", "shop:2", "canary-new", other=config_map("other", step="2"))
        agent.synced(moved_on)
        assert (image(), cluster.get("configmaps", "other")["data"]["step"]) == ("shop:1", "2")
    said += agent.output

    with an_agent() as agent:
        agent.synced(moved_on)
        assert (image(), shop()["pinnedTo"]) == ("shop:1", good)
        entries = keyhaul("history", "shop", "-o", "json").json["entries"]
        assert "rollback" in [cause.get("request") for cause in entries[0]["causes"]]
        (broke,) = [
            each
            for each in entries
            if [cause["kind"] for cause in each["causes"]] == ["commit"] and each["revision"] == bad
        ]
        assert (broke["subject"], broke["author"].startswith("Night shift")) == ("Take the new build", True)
        assert broke["outcome"] != "synced"
        changed = {each["kind"]: " ".join(each["fields"]) for each in broke["objects"]}
        assert ("image" in changed["Deployment"], "password" in changed["Secret"]) == (True, True)

        mended = commit("Mend the build", "shop:3", "canary-new")
        agent.synced(mended)
        assert image() == "shop:1"
        keyhaul("resume", "shop")
        play_kubelet(cluster, "shop:3", running())
        agent.until(lambda: (shop()["state"], shop()["revision"]) == ("synced", mended))
        assert "pinnedTo" not in shop()
        said += [agent.get("/")[1], agent.get("/api/status")[1]]
        keyhaul("history", "--verbose")
    assert (cluster.secret("login")["password"], cluster.uid("deployments", "shop")) == ("canary-new", uid)
    events = cluster.request("GET", cluster.path("events"))["items"]
    assert {"Pinned", "Unpinned"} <= {each["reason"] for each in events}
    assert "canary" not in "".join([*said, *agent.output, str(events)])
