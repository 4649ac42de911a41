"""Trees of Flux Kustomizations in the repository under test, which is synced with --path root."""

import yaml

from tests.support import flux
from tests.support.helm import BOOTSTRAP
from tests.support.manifests import crd


def kustomization(name, metadata=None, after=(), **spec):
    """In the sync's own namespace, and its folder has its name. `after` is short for dependsOn."""
    needs = {"dependsOn": [{"name": each} for each in after]} if after else {}
    spec = {"path": f"./{name}", "sourceRef": BOOTSTRAP, **needs, **spec}
    return flux.kustomization(name, metadata=metadata, namespace=None, **spec)


def flux_crd(group, kind, plural, version):
    """As in Flux's own, a new object's status says that no controller has seen it."""
    body = yaml.safe_load(
        crd(f"{group}.toolkit.fluxcd.io").replace("Widget", kind).replace("widgets", plural)
    )
    status = {
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": True,
        "default": {"observedGeneration": -1},
    }
    body["spec"]["versions"][0]["name"] = version
    body["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = {"status": status}
    return "---\n" + yaml.safe_dump(body)


def folders(**contents):
    return {f"{name}/all.yaml": text for name, text in contents.items()}


def sync_tree(cluster, repo, *options, **how):
    return cluster.sync(repo, "--path", "root", *options, **how)


def states(result):
    return {each["name"].rpartition("/")[2]: each["state"] for each in result.json["units"]}


def uids(cluster):
    items = cluster.request("GET", cluster.path("configmaps"))["items"]
    return {each["metadata"]["name"]: each["metadata"]["uid"] for each in items}


def written(relay):
    """The names of the objects that were applied, in order."""
    return [
        each.path.partition("?")[0].rpartition("/")[2]
        for each in relay.writes()
        if each.method == "PATCH" and "/namespaces/keyhaul/" not in each.path
    ]
