import pytest

from keyhaul.errors import ImmutableError
from tests.support.cluster import actions
from tests.support.manifests import annotated, config_map, crd, manifest
from tests.support.objects import Objects

FLUX = "kustomize.toolkit.fluxcd.io/"
ARGO = "argocd.argoproj.io/sync-options"
CREATE_ONLY = annotated(FLUX + "ssa", "IfNotPresent")


def frozen(value, metadata=None):
    return manifest("v1", "ConfigMap", "x", metadata, data={"a": value}, immutable=True)


def test_an_object_marked_in_git_is_not_even_created(cluster, repo):
    marks = {
        "a": annotated(FLUX + "reconcile", "disabled"),
        "b": {"labels": {FLUX + "reconcile": "Disabled"}},
        "c": annotated(FLUX + "ssa", "ignore"),
        "d": annotated(FLUX + "reconcile", "enabled"),
    }
    result = cluster.sync(repo.write({"x.yaml": "".join(config_map(*each) for each in marks.items())}))
    assert actions(result) == {"a": "ignored", "b": "ignored", "c": "ignored", "d": "created"}
    assert cluster.names() == ["d"]
    reasons = {each["name"]: each.get("reason") for each in result.json["objects"]}
    assert reasons["c"] == f"it is marked {FLUX}ssa: Ignore"


def test_a_mark_on_the_live_object_pauses_it_until_it_is_removed(cluster, repo):
    cluster.sync(repo.write({"x.yaml": config_map("x", a="1")}))
    paused = cluster.patch("configmaps", "x", {"metadata": annotated(FLUX + "reconcile", "disabled")})
    assert actions(cluster.sync(repo.write({"x.yaml": config_map("x", a="2")}))) == {"x": "ignored"}
    assert cluster.get("configmaps", "x") == paused
    cluster.patch("configmaps", "x", {"metadata": annotated(FLUX + "reconcile", None)})
    cluster.sync(repo)
    assert cluster.get("configmaps", "x")["data"] == {"a": "2"}


def test_if_not_present_only_creates_and_prunes_only_what_it_created(cluster, repo):
    theirs = cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": "theirs"}})

    def files(value):
        return {"x.yaml": "".join(config_map(name, CREATE_ONLY, a=value) for name in ("ours", "theirs"))}

    assert actions(cluster.sync(repo.write(files("1")))) == {"ours": "created", "theirs": "ignored"}
    assert actions(cluster.sync(repo.write(files("2")))) == {"ours": "unchanged", "theirs": "ignored"}
    assert cluster.get("configmaps", "ours")["data"] == {"a": "1"}
    cluster.sync(repo.write({"x.yaml": config_map("other")}), "--prune")
    assert cluster.names() == ["other", "theirs"]
    assert cluster.get("configmaps", "theirs") == theirs


def test_an_object_is_written_once_it_loses_if_not_present(cluster):
    objects = Objects(cluster)
    objects.write(config_map("x", CREATE_ONLY, a="1"))
    assert objects.write(config_map("x", a="2")) == "configured"


@pytest.mark.parametrize(("option", "data"), [("Merge", {"a": "1", "b": "2"}), ("Override", {"a": "1"})])
def test_merge_keeps_the_fields_that_kubectl_applied(cluster, option, data):
    cluster.kubectl("apply", "-f", "-", stdin=config_map("x", a="0", b="2"))
    objects, text = Objects(cluster), config_map("x", annotated(FLUX + "ssa", option), a="1")
    assert [objects.write(text), objects.write(text)] == ["configured", "keep"]
    assert cluster.get("configmaps", "x")["data"] == data


@pytest.mark.parametrize(
    ("before", "after", "force"),
    [
        (None, None, True),
        (None, {"labels": {FLUX + "force": "Enabled"}}, False),
        (annotated(FLUX + "force", "enabled"), None, False),
        (None, annotated(ARGO, "Prune=false, Force=true"), False),
        (None, annotated(ARGO, "Replace=true,Force=true"), False),
    ],
)
def test_each_way_to_opt_in_to_recreation(cluster, before, after, force):
    objects = Objects(cluster)
    objects.write(frozen("1", before))
    assert objects.write(frozen("2", after), force=force) == "recreated"
    assert cluster.get("configmaps", "x")["data"] == {"a": "2"}


@pytest.mark.parametrize(
    ("mark", "force"),
    [
        (annotated("keyhaul.dev/force", "disabled"), True),
        (annotated(ARGO, "Force=false"), False),
        (annotated(ARGO, "Replace=true"), False),
        (annotated(ARGO, "Replace=true,Force=false"), False),
    ],
)
def test_an_object_can_refuse_recreation(cluster, mark, force):
    objects = Objects(cluster)
    objects.write(frozen("1"))
    with pytest.raises(ImmutableError):
        objects.write(frozen("2", mark), force=force)


def test_blanket_force_spares_storage_and_crds(cluster):
    def claim(mode):
        spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
        return manifest(
            "v1", "PersistentVolumeClaim", "x", annotated(ARGO, "Force=true,Replace=true"), spec=spec
        )

    group = f"{cluster.name}.example.com"
    for first, second in [
        (crd(group), crd(group, "Cluster")),
        (claim("ReadWriteOnce"), claim("ReadWriteMany")),
    ]:
        objects = Objects(cluster)
        objects.write(first, force=True)
        with pytest.raises(ImmutableError):
            objects.write(second, force=True)
