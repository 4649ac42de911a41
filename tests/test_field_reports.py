"""Faults that users report of other tools, where no feature's own tests meet the same input."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from keyhaul.errors import IntegrityError
from tests.support import kustomize
from tests.support.agent import running_agent
from tests.support.argo import application, follow_root, objects_of, unit_of
from tests.support.cluster import actions, codes
from tests.support.helm import BOOTSTRAP, chart_files, installed, release
from tests.support.keys import SECRET_DATA
from tests.support.kustomize import CANARY, CHART, under
from tests.support.manifests import annotated, config_map, manifest, pod_template, secret, workload
from tests.support.relay import refusal, running
from tests.support.rendering import followed
from tests.support.sops import decrypt, failure
from tests.support.trees import folders, kustomization, sync_tree, uids


def test_two_units_share_a_secret_and_only_one_asks_for_decryption(cluster, relay, repo, age_key):
    units = kustomization("bare", path="./app") + kustomization("app", decryption={"provider": "sops"})
    repo.write(folders(root=units, app=age_key.encrypt(secret("db", a=CANARY), "a.yaml", *SECRET_DATA)))
    assert "defined twice" in sync_tree(cluster, repo, "--keys", age_key.file).err
    assert cluster.secret("db") == {"a": CANARY}
    assert sum("/secrets/db" in each.path for each in relay.writes()) == 1


def test_values_that_do_not_open_never_give_a_chart_with_blanks(cluster, repo, age_key):
    repo.write(under("app", chart_files() | {"s.yaml": age_key.encrypt(f"password: {CANARY}\n")}))
    lenient = {"valueFiles": ["s.yaml"], "ignoreMissingValueFiles": True}
    unit = unit_of(follow_root(repo, application(source={"helm": lenient})))
    assert (unit.manifests, [each.code for each in unit.errors]) == ([], ["no-key"])

    files = {"valuesFiles": ["app/values.yaml", "app/s.yaml"], "ignoreMissingValuesFiles": True}
    text = release(chart={"spec": {"chart": "./app", "sourceRef": BOOTSTRAP, **files}})
    result = sync_tree(cluster, repo.write({"root/root.yaml": text}), status=1)
    assert (codes(result), installed(cluster)) == (["no-key"], [])


def test_an_encrypted_document_joined_to_a_clear_one_is_explained(age_key):
    joined = age_key.encrypt(secret("db", a=CANARY), "a.yaml", *SECRET_DATA) + workload("web").encode()
    assert "document 2" in failure(IntegrityError, decrypt, joined, age_key.file)


def test_charts_that_share_encrypted_values_leave_the_checkout_untouched(repo, age_key):
    repo.write(under("app", CHART | {"s.yaml": age_key.encrypt(f"password: {CANARY}\n")}))
    names, folder = ["a", "b", "c"], repo.path / "app"
    root = "".join(application(name, {"helm": {"valueFiles": ["s.yaml"]}}) for name in names)

    def state():
        """A folder's time also tells of a file that came and went."""
        return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}

    before, result = state(), follow_root(repo, root, key=age_key)
    assert all(CANARY in objects_of(result, name)[0]["data"]["url"] for name in names)
    assert state() == before


class _Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(200)
        self.end_headers()


def test_an_echoed_secret_reaches_no_alert_event_status_or_log(cluster, relay, repo, age_key, tmp_path):
    repo.write({"db.yaml": age_key.encrypt(secret("db", password=CANARY))}).commit()
    relay.intercept = lambda request: (
        request.method == "PATCH"
        and "/secrets/db" in request.path
        and refusal(400, "BadRequest", f"denied {CANARY}: {request.body!r}")
    )
    with running(ThreadingHTTPServer(("127.0.0.1", 0), _Chat)) as chat:
        chat.posts = []
        (url := tmp_path / "url").write_text(f"http://127.0.0.1:{chat.server_port}")
        options = ("--keys", age_key.file, "--notify-url-file", url, "--slack-url-file", url)
        with running_agent(cluster, repo, *options, "--state-namespace", cluster.name) as agent:
            agent.until(lambda: len(chat.posts) == 2 and cluster.names("events"))
            events = json.dumps(cluster.request("GET", cluster.path("events")))
            outputs = [*chat.posts, events, agent.get("/api/status")[1], agent.get("/")[1]]
    sent = next(each.body for each in relay.writes() if "/secrets/db" in each.path)
    for text in (*outputs, "".join(agent.output)):
        assert "400 BadRequest" in text
        assert CANARY not in text
        assert json.loads(sent)["data"]["password"] not in text


def test_a_copied_mark_does_not_lift_the_guard_on_an_empty_render(cluster, repo):
    cluster.sync(repo.write({"a.yaml": config_map("a")}))
    marks = cluster.get("configmaps", "a")["metadata"]["annotations"]
    cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": "copy", "annotations": marks}})
    result = cluster.sync(repo.write({"a.yaml": ""}), "--prune", status=1)
    assert "the render is empty" in result.err
    assert cluster.names() == ["a", "copy"]


@pytest.mark.parametrize(("name", "warnings"), [("shop", 1), ("target", 0), ("_", 0)])
def test_a_namespace_that_target_namespace_renames_earns_a_warning(repo, name, warnings):
    root = kustomization("app", targetNamespace="target")
    result = followed(repo.write(folders(root=root, app=manifest("v1", "Namespace", name))), "root")
    assert [each.file for each in result.warnings if "renames" in each.message] == ["app/all.yaml"] * warnings


def test_a_namespace_renamed_to_keyhauls_own_outlives_its_unit(cluster, repo):
    options = ("--state-namespace", f"{cluster.name}-state", "--prune", "--allow-mass-prune")
    root = kustomization("app", targetNamespace=options[1])
    sync_tree(cluster, repo.write(folders(root=root, app=manifest("v1", "Namespace", "shop"))), *options)
    result = sync_tree(cluster, repo.write(folders(root=config_map("a"))), *options)
    assert actions(result)[options[1]] == "released"
    assert cluster.get("namespaces", options[1])["status"]["phase"] == "Active"


def test_a_pod_and_its_service_account_come_in_one_commit(cluster, repo):
    pod = manifest("v1", "Pod", "pod", spec={**pod_template()["spec"], "serviceAccountName": "robot"})
    result = cluster.sync(repo.write({"a.yaml": pod + manifest("v1", "ServiceAccount", "robot")}))
    assert actions(result) == {"pod": "created", "robot": "created"}


def test_a_recreated_stateful_set_does_not_take_its_volumes_along(cluster, relay, repo):
    def declare(label):
        policy = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
        force = annotated("keyhaul.dev/force", "enabled")
        return repo.write({"a.yaml": workload("db", "StatefulSet", label, force, **policy)})

    def collect_garbage(request):
        """The collector's part in a deletion that orphans."""
        if request.method != "DELETE" or "/statefulsets/" not in request.path:
            return None
        answer = relay.forward(request)
        assert cluster.patch("statefulsets", "db", {"metadata": {"finalizers": None}})
        return answer

    cluster.sync(declare("one"))
    relay.intercept = collect_garbage
    assert actions(cluster.sync(declare("two"))) == {"db": "recreated"}
    (deletion,) = [each for each in relay.writes() if each.method == "DELETE"]
    assert json.loads(deletion.body)["propagationPolicy"] == "Orphan"


def test_a_hashed_secret_rolls_its_user_for_new_data_but_not_for_new_ciphertext(
    cluster, relay, repo, age_key
):
    generator = manifest("viaduct.ai/v1", "ksops", "generator", files=["db.yaml"])
    web = pod_template()
    web["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": each}} for each in ("db", "env")]
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": web}
    listing = kustomize.kustomization(
        resources=["web.yaml"], generators=["g.yaml"], secretGenerator=[{"name": "env", "envs": ["a.env"]}]
    )
    user = manifest("apps/v1", "Deployment", "web", annotated("keyhaul.dev/roll", "enabled"), spec=spec)
    repo.write({"kustomization.yaml": listing, "g.yaml": generator, "web.yaml": user})

    def sync(password):
        text = secret("db", annotated("kustomize.config.k8s.io/needs-hash", "true"), password=password)
        repo.write({"db.yaml": age_key.encrypt(text), "a.env": age_key.encrypt("A=1\n", "a.env")})
        relay.requests.clear()
        return actions(cluster.sync(repo, "--keys", age_key.file))

    assert any(name.startswith("db-") for name in sync("old"))
    sync("old")
    assert relay.writes() == []
    assert sync("new")["web"] == "configured"
    (container,) = cluster.get("deployments", "web")["spec"]["template"]["spec"]["containers"]
    assert cluster.secret(container["envFrom"][0]["secretRef"]["name"]) == {"password": "new"}


def test_an_object_that_moves_from_a_parent_into_its_child_keeps_its_uid(cluster, repo):
    parent = folders(root=kustomization("parent"), parent=config_map("moves") + config_map("stays"))
    sync_tree(cluster, repo.write(parent))
    before = uids(cluster)
    repo.write(folders(parent=kustomization("child") + config_map("stays"), child=config_map("moves")))
    sync_tree(cluster, repo, "--prune")
    assert uids(cluster) == before
