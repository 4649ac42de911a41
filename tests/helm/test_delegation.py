"""Both modes against Flux's real CRDs, on a server of their own so that those reach no other test."""

import base64
import json

import pytest
import yaml

from keyhaul.dialects.helm.units import read_release
from keyhaul.dialects.helm.values import merge_values
from keyhaul.kube.sandbox import sandbox
from keyhaul.model import Manifest, Mask
from tests.support.cluster import Cluster, actions, codes
from tests.support.forker import forked
from tests.support.helm import VALUES_ONLY, installed, release, source
from tests.support.kustomize import CANARY
from tests.support.manifests import secret
from tests.support.tools import call

DELEGATE = ("--helm-releases", "delegate")


@pytest.fixture(scope="module")
def flux_server(isolated):
    exported = yaml.safe_load_all(
        call("flux", "install", "--export", "--components=source-controller,helm-controller")
    )
    crds = yaml.safe_dump_all(
        each for each in exported if each and each["kind"] == "CustomResourceDefinition"
    )
    with sandbox() as box:
        cluster = Cluster(box)
        cluster.kubectl("apply", "--server-side", "-f", "-", stdin=crds)
        for name in cluster.names("customresourcedefinitions"):
            cluster.await_crd(name)
        yield box


@pytest.fixture
def cluster(flux_server):
    return Cluster(flux_server)


@pytest.fixture
def declare(charted, age_key, monkeypatch):
    monkeypatch.setenv("KEYHAUL_KEYS", str(age_key.file))

    def write(password=CANARY, values=None, **spec):
        text = release(values={"password": password, "colour": "blue", **(values or {})}, **spec)
        return charted.write({"app.yaml": age_key.encrypt(text, "app.yaml", *VALUES_ONLY)})

    return write


def live(cluster, kind):
    return json.loads(cluster.kubectl("get", kind, "-o", "json"))["items"]


def kinds_holding_the_canary(cluster):
    everything = ",".join(cluster.kubectl("api-resources", "--verbs=list", "-o", "name").split())
    holders = set()
    for each in json.loads(cluster.kubectl("get", everything, "-A", "-o", "json", "--show-managed-fields"))[
        "items"
    ]:
        encoded = each.get("data", {}).values() if each["kind"] == "Secret" else ()
        texts = [json.dumps(each), *(base64.b64decode(value).decode("latin-1") for value in encoded)]
        if any(CANARY in text or base64.b64encode(CANARY.encode()).decode() in text for text in texts):
            holders.add(each["kind"])
    return holders


@pytest.mark.parametrize("mode", ["native", "delegate"])
def test_the_password_rests_in_secrets_only(cluster, declare, mode):
    cluster.sync(
        declare().write({"source.yaml": source("HelmRepository", "http://127.0.0.1:9")}),
        "--helm-releases",
        mode,
    )
    assert kinds_holding_the_canary(cluster) == {"Secret"}
    sent = len(live(cluster, "helmreleases")), len(live(cluster, "helmrepositories")), installed(cluster)
    assert sent == ((0, 0, ["app"]) if mode == "native" else (1, 1, []))


def test_the_delegated_release_changes_when_its_values_do_and_only_then(cluster, declare):
    def generation(password):
        cluster.sync(declare(password), *DELEGATE, "--prune")
        return live(cluster, "helmreleases")[0]["metadata"]["generation"]

    assert [generation("one"), generation("one"), generation("two")] == [1, 1, 2]
    spec = live(cluster, "helmreleases")[0]["spec"]
    (reference,) = spec["valuesFrom"]
    assert "values" not in spec
    assert {key: yaml.safe_load(text) for key, text in cluster.secret(reference["name"]).items()} == {
        reference["valuesKey"]: {"password": "two", "colour": "blue"}
    }


def merged(objects):
    secrets = {each["metadata"]["name"]: each["stringData"] for each in objects if each["kind"] == "Secret"}
    found = read_release(
        Manifest(next(each for each in objects if each["kind"] == "HelmRelease"), "", None, Mask()), "default"
    )
    return merge_values(found.values, [(each, secrets[each.name][each.key]) for each in found.values_from])


def test_the_merged_values_are_the_same(declare):
    paths = {"nested": "db.user", "top": "colour", "shared": "shared.a", "new": "extra.list[1]"}
    references = [
        {"kind": "Secret", "name": "s"},
        *(
            {"kind": "Secret", "name": "s", "valuesKey": key, "targetPath": path}
            for key, path in paths.items()
        ),
    ]
    repo = declare(
        values={"db": {"user": "inline"}, "shared": {"a": "inline"}, "gone": None}, valuesFrom=references
    )
    repo.write(
        {"s.yaml": secret("s", **{"values.yaml": "shared: {b: 1}\ngone: 1"}, **{key: key for key in paths})}
    )
    before, after = (
        forked("render", repo.path, "--show-secrets", "-o", "json", *options).json["items"]
        for options in ((), DELEGATE)
    )
    assert merged(after) == merged(before)
    assert merged(before) == {
        "password": CANARY,
        "colour": "blue",
        "db": {"user": "nested"},
        "shared": {"a": "inline", "b": 1},
        "gone": None,
        "extra": {"list": [None, "new"]},
    }


def test_render_delegates_too_and_stays_masked(declare):
    def rendered(password):
        result = forked("render", declare(password).path, *DELEGATE, "-o", "json")
        assert password not in result.out
        return result.json["items"]

    (generated, first), (_, second) = rendered(CANARY), rendered("another-password")
    assert (generated["kind"], list(generated["stringData"].values())) == ("Secret", ["<masked>"])
    assert first["spec"] != second["spec"]


def test_switching_modes_uninstalls_and_deletes_nothing(cluster, declare):
    repo = declare()
    cluster.sync(repo)
    result = cluster.sync(repo, *DELEGATE, "--prune")
    assert "released" in [each["action"] for each in result.json["objects"]]
    assert installed(cluster) == ["app"]
    assert actions(cluster.sync(repo, "--prune", "--adopt"))["app"] == "unchanged"
    assert len(live(cluster, "helmreleases")) == 1


def test_a_release_that_the_controller_has_is_not_fought_over(cluster, declare):
    cluster.kubectl("apply", "-f", "-", stdin=release())
    assert codes(cluster.sync(declare(), status=1)) == ["owned-elsewhere"]
    assert actions(cluster.sync(declare(), "--adopt")) == {"app": "created"}
