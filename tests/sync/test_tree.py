"""Bringing a tree of units up: order, health, and what only the cluster has."""

import base64
import json

from keyhaul.kube.sandbox import sandbox
from tests.support.argo import URL, application
from tests.support.cluster import Cluster, actions, codes, write_kubeconfig
from tests.support.helm import BOOTSTRAP, chart_files, release, source
from tests.support.keys import SECRET_DATA
from tests.support.kustomize import under
from tests.support.manifests import config_map, crd, manifest, secret, widget, workload
from tests.support.relay import Relay, running
from tests.support.trees import flux_crd, folders, kustomization, states, sync_tree, written

FLUX, SHOP = {"namespace": "flux-system"}, {"namespace": "shop"}
FROM_VARS = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}


def whole_tree(age_key):
    own = {"labels": {"app.kubernetes.io/part-of": "flux", "app.kubernetes.io/instance": "flux-system"}}
    root = [
        manifest("v1", "Namespace", "flux-system", own),
        workload("kustomize-controller", metadata=own | FLUX),
        manifest("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", FLUX, spec={"url": URL}),
        manifest("notification.toolkit.fluxcd.io/v1beta3", "Alert", "alert", FLUX, spec={}),
        kustomization("flux-system", FLUX, path="./root"),
        kustomization("crds", FLUX),
        kustomization("apps", FLUX, after=["crds"], postBuild=FROM_VARS, wait=True),
        kustomization("eager", FLUX),
        application(
            destination={"name": "in-cluster", "namespace": "made"},
            syncPolicy={"syncOptions": ["CreateNamespace=true"]},
        ),
    ]
    return {
        **under("chart", chart_files()),
        "root/vars.yaml": age_key.encrypt(secret("vars", FLUX, word="swordfish"), "a.yaml", *SECRET_DATA),
        **folders(
            root="".join(root),
            crds=crd("tree.test") + manifest("v1", "Namespace", "shop"),
            apps=widget("tree.test", metadata=SHOP)
            + config_map("settings", SHOP, word="${word}")
            + release("web", SHOP, values={"password": "${word}"})
            + release("db", SHOP, targetNamespace="data", install={"createNamespace": True}),
            eager=widget("tree.test", "early", SHOP) + release("early", SHOP),
            app=config_map("from-argo") + config_map("for-argo", {"namespace": "argocd"}),
        ),
    }


def test_one_sync_fills_an_empty_cluster_and_the_next_writes_nothing(repo, age_key, tmp_path):
    repo.write(whole_tree(age_key)).git("init", "--quiet")
    repo.git("remote", "add", "origin", URL)
    with sandbox() as box, running(Relay(box)) as relay:
        cluster, keys = Cluster(box), ("--keys", age_key.file)
        cluster.kubeconfig = write_kubeconfig(tmp_path / "relay.json", {"server": relay.url}, {})
        assert set(states(sync_tree(cluster, repo, *keys, "--dry-run")).values()) == {"synced"}
        assert [each.path for each in relay.requests if each.is_write] == []

        first = sync_tree(cluster, repo, *keys, "--prune")
        assert set(actions(first).values()) == {"created"}
        assert "swordfish" not in first.out + first.err
        assert cluster.get("configmaps", "settings", "shop")["data"] == {"word": "swordfish"}
        assert base64.b64decode(cluster.get("secrets", "web", "shop")["data"]["password"]) == b"swordfish"
        assert len(cluster.request("GET", "/apis/tree.test/v1/widgets")["items"]) == 2
        assert cluster.get("configmaps", "from-argo", "made")
        assert cluster.get("configmaps", "data-db", "data")
        assert not [
            each.path
            for each in relay.writes()
            if any(word in each.path for word in ("fluxcd.io", "argoproj.io", "deployments"))
        ]

        relay.requests.clear()
        assert set(actions(sync_tree(cluster, repo, *keys, "--prune")).values()) == {"unchanged"}
        assert [each.path for each in relay.writes()] == []

        units = {each["name"]: each for each in cluster.status("-o", "json").json["units"]}
        assert units["Kustomization/flux-system/apps"] == {
            "name": "Kustomization/flux-system/apps",
            "parent": "Kustomization/flux-system/flux-system",
            "state": "synced",
            "reason": None,
            "dependsOn": ["Kustomization/flux-system/crds"],
            "revision": None,
            "waitingFor": None,
            "since": None,
            "health": "healthy",
        }
        text = cluster.status().out
        assert "synced  └─ Kustomization/flux-system/flux-system\n" in text
        assert "synced     │  ├─ HelmRelease/shop/" in text
        assert "after Kustomization/flux-system/crds" in text


def test_kustomizations_and_releases_depend_on_each_other(cluster, relay, repo):
    root = kustomization("last", after=["middle"]) + release("middle", dependsOn=[{"name": "first"}])
    repo.write(under("chart", chart_files()))
    repo.write(folders(root=root + kustomization("first"), first=config_map("one"), last=config_map("three")))
    sync_tree(cluster, repo)
    sent = [each.path + each.body.decode(errors="replace") for each in relay.writes()]
    marks = ("/configmaps/one", "sh.helm.release.v1.middle", "/configmaps/three")
    one, middle, three = ([at for at, text in enumerate(sent) if mark in text] for mark in marks)
    assert max(one) < min(middle) <= max(middle) < min(three)


def test_a_failure_blocks_only_what_depends_on_it(cluster, repo):
    def check(name):
        return [{"apiVersion": "v1", "kind": "ConfigMap", "name": name}]

    units = {
        "refused": {},
        "behind": {"after": ["refused"]},
        "slow": {"wait": True, "timeout": "1s"},
        "patient": {"after": ["slow"]},
        "unchecked": {"healthChecks": check("absent"), "timeout": "1s"},
        # Neither of these can finish before the other has started.
        "left": {"healthChecks": check("right")},
        "right": {"healthChecks": check("left")},
        "hen": {"after": ["egg"]},
        "egg": {"after": ["hen"]},
        "lost": {"after": ["nowhere"]},
    }
    repo.write(folders(**{name: config_map(name) for name in units}))
    root = "".join(kustomization(name, **spec) for name, spec in units.items())
    repo.write(folders(root=root, refused=config_map("Not_A_Name"), slow=workload("web")))
    result = sync_tree(cluster, repo, status=1)
    assert states(result) == {
        **dict.fromkeys(("root", "left", "right"), "synced"),
        **dict.fromkeys(("behind", "patient"), "blocked"),
        **dict.fromkeys(("refused", "slow", "unchecked", "hen", "egg", "lost"), "failed"),
    }
    assert cluster.names() == ["left", "right", "unchecked"]
    errors = {each["object"].rpartition("/")[2]: each for each in result.json["errors"]}
    here = f"Kustomization/{cluster.name}"
    assert f"{here}/hen -> {here}/egg" in errors["hen"]["message"]
    assert errors["egg"]["code"] == errors["lost"]["code"] == "dependency"
    assert errors["lost"]["details"] == [f"root -> {here}/lost -> {here}/nowhere"]
    assert "not ready after 1 s" in errors["web"]["message"]
    assert "it does not exist" in errors["absent"]["message"]
    assert f"it depends on {here}/slow, which is not ready" in cluster.status(status=1).out


def test_a_kind_that_an_operator_registers_is_found_by_the_unit_after_it(cluster, relay, repo):
    group = f"{cluster.name}.test"

    def play_operator(request):
        if request.is_write and "/configmaps/operator" in request.path:
            cluster.kubectl("apply", "-f", "-", stdin=crd(group, "Cluster"))
            cluster.await_crd(f"widgets.{group}")

    relay.intercept = play_operator
    root = kustomization("operator", wait=True) + kustomization("user", after=["operator"])
    sync_tree(cluster, repo.write(folders(root=root, operator=config_map("operator"), user=widget(group))))
    assert cluster.request("GET", f"/apis/{group}/v1/widgets/widget")
    owned = cluster.status("-o", "json").json["objects"]
    assert [each["namespace"] for each in owned if each["kind"] == "Widget"] == [None]


def test_variables_and_keys_come_from_the_cluster_and_stay_masked(cluster, repo, age_key):
    cluster.kubectl(
        "create",
        "-f",
        "-",
        stdin=secret("vars", word="sword fish!") + secret("keys", **{"a.agekey": age_key.file.read_text()}),
    )
    own = {"substituteFrom": [{"kind": "Secret", "name": f"keyhaul-{cluster.name}"}]}
    root = (
        kustomization(
            "good", postBuild=FROM_VARS, decryption={"provider": "sops", "secretRef": {"name": "keys"}}
        )
        + kustomization("echo", postBuild=FROM_VARS)
        + kustomization("nosy", {"namespace": "keyhaul"}, postBuild=own)
    )
    repo.write({"good/sealed.yaml": age_key.encrypt(secret("sealed", a="opened"), "a.yaml", *SECRET_DATA)})
    repo.write(
        folders(
            root=root,
            good=config_map("good", word="${word}"),
            echo=config_map("echo", {"labels": {"word": "${word}"}}),
            nosy=config_map("nosy", copy="${inventory}"),
        )
    )
    result = sync_tree(cluster, repo, status=1)
    assert states(result) == {"root": "synced", "good": "synced", "echo": "failed", "nosy": "failed"}
    assert cluster.get("configmaps", "good")["data"] == {"word": "sword fish!"}
    assert cluster.secret("sealed") == {"a": "opened"}
    assert "keyhaul's own namespace" in result.err
    assert "metadata.labels" in result.err
    assert "sword" not in result.out + result.err + cluster.status("-o", "json", status=1).out


def test_delegated_releases_are_sent_and_waited_for(repo, tmp_path):
    root = (
        kustomization("crds") + kustomization("apps", after=["crds"]) + kustomization("last", after=["app"])
    )
    repo.write(
        folders(
            root=root,
            crds=flux_crd("helm", "HelmRelease", "helmreleases", "v2")
            + flux_crd("source", "HelmRepository", "helmrepositories", "v1"),
            apps=release() + source("HelmRepository", "https://charts.invalid"),
            last=config_map("last"),
        )
    )
    with sandbox() as box, running(Relay(box)) as relay:
        cluster, options = Cluster(box), ("--helm-releases", "delegate", "--timeout", "3s")
        cluster.kubeconfig = write_kubeconfig(tmp_path / "relay.json", {"server": relay.url}, {})
        waiting = sync_tree(cluster, repo, *options, status=1)
        assert (states(waiting)["last"], len(codes(waiting))) == ("blocked", 1)
        assert {"app", "charts"} <= set(written(relay))
        ready = {"observedGeneration": 1, "conditions": [{"type": "Ready", "status": "True"}]}
        patch = json.dumps({"status": ready})
        cluster.kubectl("patch", "helmrelease", "app", "--subresource=status", "--type=merge", "-p", patch)
        sync_tree(cluster, repo, *options)
        assert (cluster.names(), cluster.names("secrets")) == (["last"], [])


def test_a_release_waits_for_a_kind_that_another_unit_brings(cluster, repo):
    group = f"{cluster.name}.test"
    repo.write(under("chart", chart_files() | {"templates/widget.yaml": widget(group)}))
    # The CRD comes only after another release, and so after this one's first attempt.
    plain = {"spec": {"chart": "./plain", "sourceRef": BOOTSTRAP}}
    root = release() + release("one", chart=plain) + release("two", chart=plain, dependsOn=[{"name": "one"}])
    repo.write(folders(root=root + kustomization("crds", after=["two"]), crds=crd(group)))
    sync_tree(cluster, repo.write(under("plain", chart_files())))
    assert cluster.request("GET", f"/apis/{group}/v1/namespaces/{cluster.name}/widgets/widget")
