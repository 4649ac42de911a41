"""What a controller fills in outlasts a chart's placeholder."""

import base64
import json
import ssl

import pytest
import yaml

from tests.support.cluster import results
from tests.support.helm import NO_WAIT, released
from tests.support.manifests import crd, manifest
from tests.support.trees import sync_tree

CLIENT_SIDE = {"install": NO_WAIT | {"serverSideApply": False}}
DETECT = {"driftDetection": {"mode": "enabled"}}
URL = "https://127.0.0.1:9/"
RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]


@pytest.fixture
def bundle(cluster):
    server = yaml.safe_load(cluster.kubectl("config", "view", "--minify"))["clusters"][0]["cluster"]["server"]
    port = int(server.rpartition(":")[2])
    return base64.b64encode(ssl.get_server_certificate(("127.0.0.1", port)).encode()).decode()


def webhook(name, version, **config):
    hook = {"name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
    hook |= {"timeoutSeconds": version, "clientConfig": {"url": URL, **config}}
    return manifest(
        "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name, webhooks=[hook]
    )


def live(cluster, kind, name):
    return json.loads(cluster.kubectl("get", kind, name, "-ojson"))


def fill(cluster, kind, name, path, value):
    patch = json.dumps([{"op": "add", "path": path, "value": value}])
    cluster.kubectl("patch", kind, name, "--type=json", "--field-manager=injector", "-p", patch)


@pytest.mark.parametrize("spec", [{}, CLIENT_SIDE], ids=["default", "client-side"])
def test_placeholders_are_no_drift_and_are_not_upgraded(cluster, repo, either_helm, bundle, spec):
    name, group, hooks = cluster.name, f"{cluster.name}.example.com", "validatingwebhookconfiguration"
    placeholders = {f"{name}-a": "Cg==", f"{name}-b": "", f"{name}-c": None}

    def chart(version):
        labels = {"labels": {"version": f"v{version}"}}
        selectors = {"clusterRoleSelectors": [{"matchLabels": {"part-of": name}}]}
        role = manifest(
            "rbac.authorization.k8s.io/v1", "ClusterRole", name, labels, rules=[], aggregationRule=selectors
        )
        definition = yaml.safe_load(crd(group))
        definition["metadata"] |= labels
        converter = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": URL, "caBundle": "Cg=="}}
        definition["spec"]["conversion"] = {"strategy": "Webhook", "webhook": converter}
        configurations = [webhook(each, version, caBundle=value) for each, value in placeholders.items()]
        objects = role, "---\n" + yaml.safe_dump(definition), *configurations
        return repo.write(released("app", *objects, **spec, **DETECT))

    sync_tree(cluster, chart(1))
    fill(cluster, "clusterrole", name, "/rules", RULES)
    fill(cluster, "crd", f"widgets.{group}", "/spec/conversion/webhook/clientConfig/caBundle", bundle)
    for each in placeholders:
        fill(cluster, hooks, each, "/webhooks/0/clientConfig/caBundle", bundle)
    assert results(sync_tree(cluster, repo))["HelmRelease/app"]["action"] == "unchanged"

    sync_tree(cluster, chart(2))
    role, definition = live(cluster, "clusterrole", name), live(cluster, "crd", f"widgets.{group}")
    assert (role["metadata"]["labels"]["version"], role["rules"]) == ("v2", RULES)
    assert definition["metadata"]["labels"]["version"] == "v2"
    assert definition["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"] == bundle
    for each in placeholders:
        (hook,) = live(cluster, hooks, each)["webhooks"]
        assert (hook["timeoutSeconds"], hook["clientConfig"].get("caBundle")) == (2, bundle)


@pytest.mark.parametrize("spec", [{}, CLIENT_SIDE], ids=["default", "client-side"])
def test_a_charts_own_bundle_comes_and_goes(cluster, repo, bundle, spec):
    for config in ({"caBundle": "Cg=="}, {"caBundle": bundle}, {}):
        sync_tree(cluster, repo.write(released("app", webhook(cluster.name, 1, **config), **spec)))
        (hook,) = live(cluster, "validatingwebhookconfiguration", cluster.name)["webhooks"]
        if config.get("caBundle") != "Cg==":
            assert hook["clientConfig"] == {"url": URL, **config}
