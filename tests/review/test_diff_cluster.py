"""What diff predicts is what sync then does, on the real API server."""

import asyncio
import base64
import gzip
import json
import os
from contextlib import contextmanager

import msgspec
import pytest

from keyhaul.build.context import RenderSettings
from keyhaul.engine.sync import sync
from keyhaul.errors import BugError
from keyhaul.kube.config import load_config
from keyhaul.review.diff.cluster.compare import against_cluster
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.stand_in import holds_stand_in
from keyhaul.source.folder import FolderSnapshot
from keyhaul.state.settings import SyncName, SyncSettings
from keyhaul.tree.whole import render_whole
from keyhaul.yamlio.objects import leaves
from tests.support.helm import VALUES_ONLY, chart_files, release
from tests.support.keys import SECRET_DATA
from tests.support.kustomize import under
from tests.support.manifests import annotated, config_map, crd, job, manifest, secret, widget, workload
from tests.support.tools import HELM_3
from tests.support.trees import kustomization

PLURALS = {"ConfigMap": "configmaps", "Secret": "secrets", "Deployment": "deployments"}
QUIET = ("unchanged", "ignored")


class Site:
    def __init__(self, cluster, repo, key):
        self.cluster, self.repo, self.key = cluster, repo, key

    def write(self, **files):
        self.repo.write({f"{name.replace('_', '/')}.yaml": text for name, text in files.items()})

    def sealed(self, text, options=SECRET_DATA):
        return self.key.encrypt(text, "file.yaml", *options)

    @contextmanager
    def arguments(self, has_key, options):
        name = self.cluster.name
        with Keyring([self.key.file] * has_key) as keyring:
            opener = Opener(keyring, stands_in=not has_key)
            snapshot = FolderSnapshot(self.repo.path)
            yield (
                lambda _: render_whole(snapshot, opener, ["root"], RenderSettings(), namespace=name),
                load_config(self.cluster.kubeconfig),
                SyncSettings(SyncName(name), name, **options),
            )

    def diff(self, has_key=True, **options):
        with self.arguments(has_key, options) as arguments:
            text = msgspec.json.encode(asyncio.run(against_cluster(*arguments))).decode()
        assert "canary" not in text.lower()
        assert "Y2FuYXJ5" not in text
        return json.loads(text)

    def sync(self, **options):
        with self.arguments(True, options) as arguments:
            report = asyncio.run(sync(*arguments))
        assert report.errors == []
        return {(each.kind, each.name): each.action for each in report.objects if each.action not in QUIET}

    def live(self):
        return {
            (kind, item["metadata"]["name"]): item
            for kind, plural in PLURALS.items()
            for item in self.cluster.request("GET", self.cluster.path(plural))["items"]
            if not item["metadata"]["name"].startswith("sh.helm")
        }

    def predict_and_sync(self, **options):
        """Returns the predicted changes, once they have come true."""
        before, predicted = self.live(), self.diff(**options)
        assert predicted["errors"] == []
        assert self.live() == before
        changes = {(each["kind"], each["name"]): each for each in predicted["objects"]}
        assert self.sync(**options) == {
            key: each["action"] for key, each in changes.items() if not each["release"]
        }
        after = self.live()
        assert {key for key in before | after if before.get(key) != after.get(key)} == {
            key
            for key, each in changes.items()
            if key[0] in PLURALS and each["namespace"] == self.cluster.name
        }
        for key in before.keys() & after.keys() & changes.keys():
            self._check_fields(changes[key]["fields"], scalars(before[key]), scalars(after[key]))
        assert self.diff(**options)["objects"] == []
        return changes

    def _check_fields(self, fields, old, new):
        really = {
            path: (old.get(path), new.get(path)) for path in old | new if old.get(path) != new.get(path)
        }
        assert {each["path"] for each in fields} == really.keys()
        for each in fields:
            was, now = really[each["path"]]
            assert each["change"] == ("added" if was is None else "removed" if now is None else "changed")
            assert (each["before"], each["after"]) == ((None, None) if each["secret"] else (was, now))


def scalars(body):
    """Worked out apart from the code under test."""
    metadata = {name: body["metadata"].get(name) for name in ("labels", "annotations")}
    body, found = {**body, "metadata": metadata, "status": None}, {}
    for path, value in leaves(body):
        text, holder = "", body
        for step in path:
            holder = holder[step]
            if isinstance(step, int):
                text += f"[name={holder['name']}]"
            else:
                text += f'["{step}"]' if "." in step else f".{step}"
        if "keyhaul.dev/" not in text:
            found[text[1:]] = value
    return found


def shown(change):
    return {each["path"]: (each["before"], each["after"]) for each in change["fields"] if not each["secret"]}


def actions(changes):
    return {name: each["action"] for (_, name), each in changes.items()}


@pytest.fixture
def site(cluster, repo, age_key):
    return Site(cluster, repo, age_key)


def test_objects(site, cluster):
    frozen = {"metadata": annotated("keyhaul.dev/force", "enabled"), "immutable": True}
    same = secret("same", password="canary-same")
    site.write(
        root_db=site.sealed(secret("db", changed="canary-1", removed="canary-2", kept="canary-3")),
        root_same=site.sealed(same),
        root_map=site.sealed(config_map("map", removed="canary-4", opened="canary-5")),
        root_gone=site.sealed(config_map("gone", key="canary-6")),
        root_web=workload("web", replicas=1) + config_map("drifts", colour="red"),
        root_frozen=manifest("v1", "ConfigMap", "frozen", **frozen, data={"size": "small", "same": "x"}),
    )
    assert set(actions(site.predict_and_sync()).values()) == {"created"}
    group, space = f"{cluster.name}.example", f"{cluster.name}-new"
    site.write(
        root_db=site.sealed(secret("db", changed="canary-7", added="canary-8", kept="canary-3")),
        root_same=site.sealed(same),
        root_map=config_map("map", opened="plain"),
        root_web=workload("web", replicas=2, env={"MODE": "fast"}) + config_map("drifts", colour="red"),
        root_frozen=manifest("v1", "ConfigMap", "frozen", **frozen, data={"size": "large", "same": "x"}),
        root_new=manifest("v1", "Namespace", space)
        + crd(group)
        + widget(group, metadata={"namespace": space}),
    )
    site.repo.remove("root/gone.yaml")
    cluster.patch("configmaps", "drifts", {"data": {"colour": "blue"}})
    assert [each["action"] for each in site.diff()["objects"] if each["name"] == "gone"] == ["stale"]
    changes = site.predict_and_sync(prune=True)
    assert actions(changes) == {
        **dict.fromkeys(("db", "map", "web", "drifts"), "configured"),
        **dict.fromkeys((space, f"widgets.{group}", "widget"), "created"),
        "frozen": "recreated",
        "gone": "pruned",
    }
    assert changes["Widget", "widget"]["reason"].startswith("not validated")
    assert shown(changes["Deployment", "web"])["spec.replicas"] == (1, 2)
    assert shown(changes["ConfigMap", "drifts"]) == {"data.colour": ("blue", "red")}
    assert shown(changes["ConfigMap", "frozen"]) == {"data.size": ("small", "large")}


def test_substituted_fields_and_a_move_between_units(site):
    variables = {"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}}
    site.write(
        root_units=kustomization("one", **variables) + kustomization("two"),
        root_vars=site.sealed(secret("vars", A="canary-a", B="canary-b")),
        one_all=workload("web", env={"A": "x-${A}", "B": "${B}"})
        + config_map("keys", **{"${A}": "x"})
        + config_map("moves"),
        two_all=config_map("stays"),
    )
    site.sync()
    site.write(
        root_vars=site.sealed(secret("vars", C="canary-c")),
        one_all=workload("web", env={"C": "${C}", "A": "plain"}) + config_map("keys"),
        two_all=config_map("stays") + config_map("moves"),
    )
    keys = next(each for each in site.diff()["objects"] if each["name"] == "keys")
    assert [each["path"] for each in keys["fields"]] == ["data.<masked>"]
    site.cluster.request("DELETE", site.cluster.path("configmaps", "keys"))
    assert actions(site.predict_and_sync(prune=True)) == {
        "vars": "configured",
        "web": "configured",
        "keys": "created",
    }


def test_a_takeover_drops_fields_and_shows_no_live_value(site, cluster):
    old = workload("web", env={"OLD": "canary-1", "KEPT": "canary-2"}) + secret(
        "db", old="canary-3", kept="x"
    )
    cluster.kubectl("apply", "-f", "-", stdin=old)
    site.write(root_all=workload("web", env={"KEPT": "plain"}) + secret("db", kept="x"))
    paths = [each["path"] for each in site.diff()["objects"][0]["fields"]]
    assert "spec.template.spec.containers[name=main].env[0].value" in paths
    site.cluster.kubectl(
        "apply", "-f", "-", stdin=workload("web", env={"KEPT": "canary-2"}, minReadySeconds=5)
    )
    changes = site.predict_and_sync()
    assert [(each["path"], each["change"]) for each in changes["Secret", "db"]["fields"]] == [
        ("data.old", "removed"),
        ('metadata.annotations["kubectl.kubernetes.io/last-applied-configuration"]', "removed"),
    ]


def test_rollouts_and_hooks(site):
    user = workload("web", metadata=annotated("keyhaul.dev/roll", "enabled")).replace(
        "env: []", "envFrom: [{secretRef: {name: db}}]"
    )
    site.write(root_web=user, root_db=secret("db", password="canary-1"))
    site.sync()
    application = {"source": {"repoURL": site.repo.url, "path": "app"}, "destination": {"name": "in-cluster"}}
    hook = job("migrate", annotated("argocd.argoproj.io/hook", "PreSync"))
    site.write(
        root_db=secret("db", password="canary-2"),
        root_app=manifest(
            "argoproj.io/v1alpha1", "Application", "app", spec=application | {"syncPolicy": {"automated": {}}}
        ),
        app_hook=hook + config_map("beside"),
    )
    reasons = {each["name"]: each["reason"] for each in site.diff()["objects"]}
    assert reasons == {"db": None, "web": "rolled for Secret/db", "migrate": "a hook", "beside": None}


@pytest.mark.parametrize("version", [4, 3])
def test_releases(site, cluster, version, programs, monkeypatch):
    if version == 3:
        monkeypatch.setenv("PATH", str(programs[HELM_3]), prepend=os.pathsep)
    derived = (
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: derived}\ndata:\n"
        "  plain: {{ .Values.password }}\n  loud: {{ upper .Values.password }}\n"
        "  drawn: x{{ randAlpha 20 }}\n"
    )
    site.repo.write(under("chart", chart_files() | {"templates/derived.yaml": derived}))
    site.write(root_other=config_map("other"))

    def declare(values, is_sealed=True):
        text = release(values=values, driftDetection={"mode": "enabled"})
        site.write(root_app=site.sealed(text, VALUES_ONLY) if is_sealed else text)

    declare({"password": "canary-1", "colour": "green"})
    changes = site.predict_and_sync()
    assert changes["Secret", "app"]["release"] == f"HelmRelease/{cluster.name}/app"
    assert shown(changes["ConfigMap", "derived"]) == {"apiVersion": (None, "v1")}
    declare({"password": "canary-2", "colour": "purple"})
    keyless = site.diff(has_key=False)
    assert ([each["code"] for each in keyless["errors"]], keyless["objects"]) == (["no-key"], [])
    changes = site.predict_and_sync()
    assert shown(changes["ConfigMap", "app"]) == {"data.colour": ("green", "purple")}
    assert shown(changes["ConfigMap", "derived"]) == {}
    declare({"password": "plain", "colour": "purple"}, is_sealed=False)
    assert shown(site.predict_and_sync()["ConfigMap", "derived"]) == {}
    cluster.patch("configmaps", "derived", {"data": {"plain": "canary-3"}})
    assert site.predict_and_sync()["ConfigMap", "derived"]["reason"] == "it has drifted"
    site.repo.remove("root/app.yaml")
    changes = site.predict_and_sync(prune=True, allow_mass_prune=True)
    assert [each["action"] for each in changes.values()] == ["pruned"] * 4


def test_nothing_is_written_and_no_stand_in_is_sent(site, relay):
    site.write(root_db=site.sealed(secret("db", password="canary-1")), root_map=config_map("map", a="1"))
    site.sync()
    site.write(root_map=config_map("map", a="2"))
    relay.requests.clear()
    found = site.diff(has_key=False, prune=True)
    assert [(each["code"], each["object"]) for each in found["errors"]] == [("no-key", "Secret/db")]
    assert [shown(each) for each in found["objects"]] == [{"data.a": ("1", "2")}]
    assert relay.writes() == []
    assert [
        each.path for each in relay.requests if "/secrets/db" in each.path or "/leases" in each.path
    ] == []


def test_the_inventory_names_secret_paths(site, cluster):
    site.write(root_a=site.sealed(config_map("a", key="canary-1")), root_b=config_map("b", key="x"))
    site.sync()
    site.write(root_a=config_map("a", other="x"))
    site.sync()
    stored = json.loads(gzip.decompress(base64.b64decode(cluster.inventory_secret()["data"]["inventory"])))
    assert {each["name"]: each["secretPaths"] for each in stored["entries"]} == {
        "a": [["data", "key"]],
        "b": [],
    }


def test_a_new_secret_path_is_stored_before_the_secret_is_applied(site, cluster, relay):
    site.write(root_a=config_map("a", key="plain"))
    site.sync()
    site.write(root_a=site.sealed(config_map("a", key="canary-1")))
    relay.requests.clear()
    site.sync()
    inventory = f"secrets/keyhaul-{cluster.name}"
    written = [each.path.partition("?")[0].split("/", 5)[5] for each in relay.writes()]
    assert written == [inventory, "configmaps/a", inventory, f"{inventory}.history"]


def test_a_secret_that_a_rollback_brings_back_stays_hidden(site, cluster):
    site.write(root_a=site.sealed(config_map("a", key="canary-1")))
    site.sync()
    site.write(root_a=config_map("a", key="plain"))
    site.sync()
    cluster.patch("configmaps", "a", {"data": {"key": "canary-1"}})
    assert [each["secret"] for each in site.predict_and_sync()["ConfigMap", "a"]["fields"]] == [True]


def test_a_key_in_helm_values_can_be_secret(site):
    template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: users}\ndata: {{ toJson .Values.users }}\n"
    site.repo.write(under("chart", chart_files() | {"templates/all.yaml": template}))
    site.write(
        root_units=kustomization("one", postBuild={"substituteFrom": [{"kind": "Secret", "name": "vars"}]}),
        root_vars=site.sealed(secret("vars", WHO="canary-1")),
    )
    for who, change in (("${WHO}", "added"), ("everyone", "removed")):
        site.write(one_app=release(values={"users": {who: "x"}}))
        users = next(each for each in site.diff()["objects"] if each["name"] == "users")
        assert ("data.<masked>", change) in [(each["path"], each["change"]) for each in users["fields"]]
        site.sync()


def test_the_objects_of_an_opaque_file_do_not_look_removed(site):
    site.write(root_a=config_map("a"), root_b=config_map("b"))
    site.sync()
    site.write(root_a=b"\0GITCRYPT\0" + bytes(40))
    found = site.diff(has_key=False, prune=True)
    assert ([(each["code"], each["file"]) for each in found["errors"]], found["objects"]) == (
        [("no-key", "root/a.yaml")],
        [],
    )


@pytest.mark.parametrize("dry_run", [True, False])
def test_only_diff_may_try_a_render_with_stand_ins(site, dry_run):
    site.write(root_a=config_map("a"))
    with site.arguments(False, {"dry_run": dry_run}) as arguments, pytest.raises(BugError):
        asyncio.run(sync(*arguments))


def test_a_generated_name_with_no_key_fails_its_unit(site):
    generator = "secretGenerator: [{name: db, envs: [db.env]}]\nresources: [web.yaml]\n"
    web = workload("web").replace("env: []", "envFrom: [{secretRef: {name: db}}]")
    site.write(root_kustomization=generator, root_web=web)
    site.repo.write({"root/db.env": site.key.encrypt("password=canary-1\n", "db.env")})
    site.sync()
    found = site.diff(has_key=False, prune=True)
    assert ({each["code"] for each in found["errors"]}, found["objects"]) == ({"no-key"}, [])


@pytest.mark.parametrize("delegates", [False, True])
def test_no_request_holds_a_stand_in_wherever_it_went(site, relay, delegates):
    variables = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
    takes = [{"kind": "Secret", "name": "vars", "valuesKey": "WHO", "targetPath": "password"}]
    site.repo.write(under("chart", chart_files()))
    site.write(
        root_units="---\n".join(kustomization(name, postBuild=variables) for name in ("one", "two")),
        root_vars=site.sealed(secret("vars", WHO="canary-1")),
        root_map=site.sealed(config_map("map", a="canary-2")),
        root_app=release(valuesFrom=takes),
        root_clear=config_map("clear", a="1"),
        one_value=config_map("value", a="x-${WHO}"),
        one_key=config_map("key", **{"${WHO}": "x"}),
        one_note=config_map("note"),
        two_name=config_map("${WHO}"),
    )
    with site.arguments(False, {}) as (render, *_):
        assert sum(holds_stand_in(each.body) for each in render(None).manifests) == 5
    found = site.diff(has_key=False, prune=True, delegate_releases=delegates)
    assert {"clear", "note"} <= {each["name"] for each in found["objects"]}
    sent = [[each.path, json.loads(each.body or "{}")] for each in relay.requests]
    assert any(body.get("data") == {"a": "1"} for _, body in sent)
    assert not holds_stand_in(sent)
    assert relay.writes() == []
