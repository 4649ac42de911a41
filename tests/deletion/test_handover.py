"""Changes to a HelmRelease after which helm alone would delete what is still wanted."""

import base64
import gzip
import json

import pytest

from tests.support.cluster import actions, codes
from tests.support.forker import forked
from tests.support.helm import helm, history, installed, release
from tests.support.kustomize import CANARY
from tests.support.manifests import annotated, config_map, crd, secret


@pytest.fixture
def fixed(repo):
    """A chart whose object has the same name in any release."""
    chart = {
        "chart/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
        "chart/templates/a.yaml": config_map("fixed"),
    }
    return repo.write(chart | {"stays.yaml": secret("stays"), "app.yaml": release(releaseName="app")})


def uid(cluster, namespace=None):
    return cluster.get("configmaps", "fixed", namespace)["metadata"]["uid"]


@pytest.mark.parametrize("change", ["releaseName", "storageNamespace", "plain manifest"])
def test_an_object_that_passes_to_a_successor_survives_the_uninstall(cluster, fixed, change):
    cluster.sync(fixed.write({"chart/templates/old.yaml": config_map("old")}))
    before = uid(cluster)
    successor = {
        "releaseName": release(releaseName="other"),
        "storageNamespace": release(releaseName="app", storageNamespace=f"{cluster.name}-x"),
        "plain manifest": config_map("fixed"),
    }[change]
    cluster.kubectl("create", "namespace", f"{cluster.name}-x")
    fixed.write({"app.yaml": successor}).remove("chart/templates/old.yaml")
    cluster.sync(fixed, "--prune", "--adopt")
    assert (uid(cluster), cluster.names()) == (before, ["fixed"])
    assert "app" not in installed(cluster)
    assert set(actions(cluster.sync(fixed, "--prune")).values()) == {"unchanged"}


def test_a_release_cannot_be_moved_and_is_uninstalled_where_it_really_is(cluster, fixed):
    other = f"{cluster.name}-x"
    cluster.kubectl("create", "namespace", other)
    cluster.kubectl("create", "configmap", "fixed", "-n", other)
    cluster.sync(fixed)
    moved = cluster.sync(
        fixed.write({"app.yaml": release(releaseName="app", targetNamespace=other)}), status=1
    )
    assert codes(moved) == ["immutable"]
    fixed.remove("app.yaml")
    cluster.sync(fixed, "--prune")
    assert cluster.names() == []
    assert uid(cluster, other)


def test_suspending_protects_a_release_whose_name_changes_too(cluster, fixed):
    cluster.sync(fixed)
    cluster.sync(fixed.write({"app.yaml": release(releaseName="other", suspend=True)}), "--prune")
    assert installed(cluster) == ["app"]


def test_an_opt_out_counts_even_if_its_sync_failed(cluster, fixed):
    cluster.sync(fixed)
    protected = release(metadata=annotated("keyhaul.dev/prune", "disabled"))
    cluster.sync(fixed.write({"app.yaml": protected, "chart/templates/bad.yaml": "{{ broken"}), status=1)
    fixed.remove("app.yaml")
    assert (actions(cluster.sync(fixed, "--prune"))["app"], installed(cluster)) == ("released", ["app"])
    fixed.write({"app.yaml": release()}).remove("stays.yaml", "chart/templates/bad.yaml")
    assert actions(cluster.sync(fixed, "--name", f"{cluster.name}-next")) == {"app": "configured"}


def test_ciphertext_does_not_get_in_through_a_chart(cluster, fixed, age_key):
    template = config_map("files").replace("{}", '{{ (.Files.Glob "files/*").AsConfig | nindent 2 }}')
    fixed.write(
        {"chart/files/a.env": age_key.encrypt("A=1\n", "a.env"), "chart/templates/files.yaml": template}
    )
    assert (codes(cluster.sync(fixed, status=1)), cluster.names()) == (["ciphertext"], [])
    cluster.sync(fixed, "--keys", age_key.file)
    assert cluster.get("configmaps", "files")["data"] == {"a.env": "A=1\n"}


def test_no_needless_revisions(cluster, charted):
    cluster.sync(charted.write({"app.yaml": release(), "chart/.helmignore": "*.md\n"}))
    assert actions(cluster.sync(charted.write({"chart/README.md": "words"}))) == {"app": "unchanged"}
    charted.write(
        {
            "app.yaml": release(
                timeout="1s", maxHistory=0, values={"stuck": True}, upgrade={"remediation": {"retries": 1}}
            )
        }
    )
    for attempts in (2, 3):
        cluster.sync(charted, status=1)
        assert history(cluster).count("failed") == attempts


def test_crds_in_a_list_are_installed(cluster, fixed):
    group = f"{cluster.name}.example.com"
    item = crd(group).removeprefix("---\n").replace("\n", "\n  ")
    cluster.sync(fixed.write({"chart/crds/all.yaml": f"apiVersion: v1\nkind: List\nitems:\n- {item}"}))
    assert cluster.get("customresourcedefinitions", f"widgets.{group}")


@pytest.mark.parametrize(("path", "message"), [("password", "<masked>"), (".", "names no key")])
def test_a_target_path_that_goes_wrong_shows_no_secret(fixed, path, message):
    references = [{"kind": "Secret", "name": "s", "valuesKey": "p", "targetPath": path}]
    declared = release(metadata={"annotations": {"keyhaul.dev/as-altered": "*"}}, valuesFrom=references)
    fixed.write({"app.yaml": declared + secret("s", p=f"{CANARY},tail=1")})
    result = forked(
        "render",
        fixed.write({"chart/templates/a.yaml": "{{ fail .Values.password }}"}).path,
        "--expand-charts",
        status=1,
    )
    assert message in result.err
    assert CANARY not in result.err


@pytest.mark.parametrize(
    "kustomize",
    [{"patches": [{"patch": json.dumps({"a": CANARY})}]}, {"patchesStrategicMerge": [{"a": CANARY}]}],
)
def test_an_encrypted_patch_is_not_delegated(repo, age_key, kustomize):
    text = release(api="v2beta1", postRenderers=[{"kustomize": kustomize}])
    repo.write({"app.yaml": age_key.encrypt(text, "app.yaml", "--encrypted-regex", "^postRenderers$")})
    result = forked("render", repo.path, "--keys", age_key.file, "--helm-releases", "delegate", status=1)
    assert "outside a Secret" in result.err


def test_a_post_renderers_patch_cannot_expand_without_limit(fixed):
    lines = [f"k{level + 1}: &k{level + 1} [{', '.join([f'*k{level}'] * 9)}]" for level in range(9)]
    patch = {"patch": "\n".join([config_map("fixed"), "k0: &k0 x", *lines])}
    fixed.write({"app.yaml": release(postRenderers=[{"kustomize": {"patches": [patch]}}])})
    assert "aliases expand to more than" in forked("render", fixed.path, "--expand-charts", status=1).err


@pytest.mark.parametrize(
    ("references", "status"), [(5, 1), ([{"kind": "Secret", "name": "s", "targetPath": "a"}], 0)]
)
def test_odd_values_do_not_break_delegation(repo, age_key, references, status):
    text = release(values={"password": CANARY, "odd": "\0x"}, valuesFrom=references)
    repo.write({"app.yaml": age_key.encrypt(text, "app.yaml", "--encrypted-regex", "^password$")})
    result = forked("render", repo.path, "--keys", age_key.file, "--helm-releases", "delegate", status=status)
    assert "valuesFrom: it must be a list" in result.err if status else "app-keyhaul-values" in result.out


def test_a_release_in_format_1_of_the_inventory_can_be_uninstalled(cluster, fixed):
    """Spelled out, so that a change to the stored format fails here."""
    labels = {
        "sync": cluster.name,
        "state-namespace": "keyhaul",
        "uid": "abc",
        "inputs": "00",
        "revision": "1",
    }
    option = ",".join(f"keyhaul.dev/{name}={value}" for name, value in labels.items())
    helm(cluster, "install", "app", fixed.path / "chart", "--labels", option)
    fixed.remove("app.yaml")
    cluster.sync(fixed)
    record = {
        "name": "app",
        "storageNamespace": cluster.name,
        "targetNamespace": cluster.name,
        "serviceAccount": "",
        "prune": "",
        "uninstall": {
            "seconds": 300.0,
            "waits": True,
            "runsHooks": True,
            "keepsHistory": True,
            "cascade": "background",
        },
    }
    entry = {
        "apiVersion": "helm.toolkit.fluxcd.io/v2",
        "kind": "HelmRelease",
        "namespace": cluster.name,
        "name": "app",
    }
    entries = [
        {**entry, "unit": ".", "file": "app.yaml", "uid": "abc", "resourceVersion": "1", "release": record}
    ]
    stored = {"repository": str(fixed.path), "paths": ["."], "digestKey": "AAAA", "entries": entries}
    packed = base64.b64encode(gzip.compress(json.dumps(stored).encode())).decode()
    cluster.request(
        "PATCH",
        cluster.path("secrets", f"keyhaul-{cluster.name}", "keyhaul"),
        {"data": {"inventory": packed}},
    )
    assert (actions(cluster.sync(fixed, "--prune"))["app"], cluster.names()) == ("pruned", [])
    assert history(cluster) == ["uninstalled"]
