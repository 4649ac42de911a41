"""What `render --show-secrets` prints may be piped to kubectl."""

import pytest
import yaml

from tests.support.argo import application, follow_root
from tests.support.command import keyhaul
from tests.support.flux import FLUX_SYSTEM, kustomization
from tests.support.helm import chart_of, release
from tests.support.manifests import config_map, crd, namespace, secret, widget
from tests.support.resource_sets import marked, resource_set

FROM_SECRET = {name: {"substituteFrom": [{"kind": "Secret", "name": name}]} for name in ("absent", "passed")}


def printed(repo, *options):
    result = keyhaul("render", repo.path, "--path", "root", "--show-secrets", *options)
    return {each["metadata"]["name"]: each["metadata"] for each in yaml.safe_load_all(result.out)}


def refused(objects):
    return {
        name for name, metadata in objects.items() if "not for applying" in str(metadata.get("annotations"))
    }


def test_a_placeholder_is_followed_into_other_units(repo):
    patch = {"patch": secret("patched", a="${v}")}
    units = kustomization("inline", "./inline", postBuild={"substitute": {"w": "${v}"}})
    units += kustomization("patching", "./patching", patches=[patch])
    units += kustomization("reading", "./reading", postBuild=FROM_SECRET["passed"])
    repo.write(
        {
            "root/a.yaml": kustomization("app", "./app", postBuild=FROM_SECRET["absent"]),
            "app/a.yaml": secret("passed", FLUX_SYSTEM, w="${v}") + secret("escaped", a="$${v}") + units,
            "inline/a.yaml": secret("given", a="${w}"),
            "patching/a.yaml": secret("patched", a="a") + secret("untouched", a="a"),
            "reading/a.yaml": secret("read", a="${w^^}"),
        }
    )
    assert refused(printed(repo)) == {"passed", "inline", "patching", "given", "patched", "read"}


@pytest.mark.parametrize(
    "spec", [{"values": {"a": "${v}"}}, {"valuesFrom": [{"kind": "Secret", "name": "values"}]}]
)
def test_a_placeholder_is_followed_through_a_chart(repo, spec):
    chart = {"spec": {"chart": "./charts/out", "sourceRef": {"kind": "GitRepository", "name": "flux-system"}}}
    values = secret("values", FLUX_SYSTEM, **{"values.yaml": "a: ${v}"})
    repo.write(chart_of("out") | {"app/a.yaml": values + release("it", FLUX_SYSTEM, chart=chart, **spec)})
    repo.write({"root/a.yaml": kustomization("app", "./app", postBuild=FROM_SECRET["absent"])})
    objects = printed(repo, "--expand-charts")
    assert (refused(objects), objects["out"]["namespace"]) == ({"values", "out"}, "flux-system")


def test_an_applications_objects_are_in_its_namespace(repo):
    own = secret("placed") + config_map("own", {"namespace": "other"}) + namespace("global")
    follow_root(
        repo.write({"app/a.yaml": own + crd("a.example", "Cluster") + widget("a.example")}), application()
    )
    places = {name: metadata.get("namespace") for name, metadata in printed(repo).items()}
    assert {name: each for name, each in places.items() if each} == {
        "app": "argocd",
        "placed": "shop",
        "own": "other",
    }


def test_the_api_server_refuses_an_unresolved_object(repo, cluster):
    repo.write({"root/a.yaml": kustomization("app", "./app", postBuild=FROM_SECRET["absent"])})
    metadata = printed(repo.write({"app/a.yaml": secret("it", a="${v}")}))["it"]
    with pytest.raises(AssertionError, match="unresolved"):
        cluster.request(
            "POST", cluster.path("secrets"), {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        )


def test_what_a_resource_set_takes_from_the_cluster_is_not_applied_without_it(repo):
    objects = (
        secret("copy", marked(copyFrom="apps/absent")),
        config_map("summing", marked(checksumFrom="Secret/apps/absent")),
        config_map("plain"),
    )
    found = printed(repo.write({"root/a.yaml": resource_set("set", "".join(objects))}))
    assert found.keys() - refused(found) == {"set", "plain"}
