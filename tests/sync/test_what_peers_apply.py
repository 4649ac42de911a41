"""What kubectl, Flux or Argo CD applies, and a bare server-side apply does not."""

import base64

import pytest
import yaml

from tests.support.argo import URL, application
from tests.support.cluster import actions
from tests.support.manifests import annotated, config_map, crd, job, manifest, pod_template, workload
from tests.support.trees import folders, kustomization, sync_tree

RBAC = "rbac.authorization.k8s.io"
OPTIONS = "argocd.argoproj.io/sync-options"


@pytest.fixture
def sync(cluster, relay, repo):
    """Each sync that succeeds is also predicted by a dry run, and leaves the next nothing to write."""
    repo.git("init", "--quiet")
    repo.git("remote", "add", "origin", URL)

    def run(text, tool="plain", options=(), status=0, **spec):
        destination = {"name": "in-cluster", "namespace": cluster.name}
        policy = {"syncOptions": list(options)}
        roots = {
            "flux": kustomization("app", **spec),
            "argo": application(destination=destination, syncPolicy=policy),
        }
        repo.write(folders(root=roots[tool], app=text) if tool in roots else folders(root=text))
        relay.requests.clear()
        predicted = sync_tree(cluster, repo, "--dry-run", status=status)
        assert [each for each in relay.requests if each.is_write] == []
        result = sync_tree(cluster, repo, status=status)
        assert actions(result) == actions(predicted)
        if not status:
            relay.requests.clear()
            sync_tree(cluster, repo)
            assert relay.writes() == []
        return result

    return run


def web(volumes=(), **container):
    template = pod_template()
    template["spec"]["containers"][0] |= container
    template["spec"]["volumes"] = list(volumes)
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    return manifest("apps/v1", "Deployment", "web", spec=spec)


def pod(cluster):
    return cluster.get("deployments", "web")["spec"]["template"]["spec"]


def env(*pairs):
    return [{"name": name, "value": value} for name, value in pairs]


def edit(cluster, **container):
    patch = {"spec": {"template": {"spec": {"containers": [{"name": "main", **container}]}}}}
    cluster.kubectl("patch", "deployment", "web", "-p", yaml.safe_dump(patch))


def define(cluster, **versions):
    body = yaml.safe_load(crd(f"{cluster.name}.example.com"))
    body["spec"]["versions"] = [
        {
            "name": name,
            "served": True,
            "storage": name == "v1",
            "schema": {
                "openAPIV3Schema": {
                    "type": "object",
                    "properties": {"spec": {"type": "object", "properties": fields}},
                }
            },
        }
        for name, fields in versions.items()
    ]
    cluster.kubectl("apply", "-f-", stdin=yaml.safe_dump(body))
    cluster.await_crd(body["metadata"]["name"])


def custom(cluster, version="v1", **fields):
    return manifest(f"{cluster.name}.example.com/{version}", "Widget", "w", **fields)


def custom_spec(cluster, version="v1"):
    path = f"/apis/{cluster.name}.example.com/{version}/namespaces/{cluster.name}/widgets/w"
    return cluster.request("GET", path)["spec"]


def test_repeated_keys_come_change_and_go(cluster, repo, sync):
    ports = [{"name": name, "containerPort": 80, "protocol": "TCP"} for name in ("http", "metrics")]
    sync(web(env=env("A1", "A2", "B1"), ports=ports, args=["x"]))
    [main] = pod(cluster)["containers"]
    assert (main["env"], main["ports"]) == (env("A1", "A2", "B1"), ports)
    edit(cluster, workingDir="/theirs")
    cluster.kubectl("scale", "deployment", "web", "--replicas=4")
    assert actions(sync(web(env=env("A1", "A2", "B1"), ports=ports, args=["x"])))["web"] == "unchanged"
    changed = web(env=env("A1", "A3", "C1"))
    assert (
        "env[1].value"
        in cluster.diff(repo.write(folders(root=changed)), "--path", "root", "-o", "text", status=1).out
    )
    sync(changed)
    [main] = pod(cluster)["containers"]
    assert (main["env"], main["workingDir"]) == (env("A1", "A3", "C1"), "/theirs")
    assert not {"ports", "args"} & main.keys()
    sync(web(env=env("A4")))
    assert pod(cluster)["containers"][0]["env"] == env("A4")
    assert cluster.get("deployments", "web")["spec"]["replicas"] == 4


def test_a_typo_beside_a_repeated_key_is_named_and_no_live_value_is(cluster, sync):
    sync(web(env=env("A1", "A2")))
    edit(cluster, workingDir="/private")
    result = sync(web(env=[*env("A1"), {"name": "A", "valeu": "2"}]), status=1)
    assert "valeu: field not declared in schema" in result.err
    assert "/private" not in result.err + result.out


def test_nulls_emptied_maps_and_a_version_with_a_new_default(cluster, sync):
    text = {"type": "string"}
    fields = {"list": {"type": "array", "items": text}, "map": {"type": "object", "properties": {"a": text}}}
    define(cluster, v1=fields, v2={**fields, "policy": {**text, "default": "deny"}})
    sync(custom(cluster, spec={"list": None, "map": {"a": "1"}}))
    assert custom_spec(cluster) == {"map": {"a": "1"}}
    sync(custom(cluster, spec={"list": ["a"], "map": {}}))
    assert custom_spec(cluster) == {"list": ["a"], "map": {}}
    sync(custom(cluster, "v2", spec={"map": {"a": "2"}}))
    assert custom_spec(cluster, "v2") == {"map": {"a": "2"}}  # it is stored as v1, which has no policy


@pytest.mark.parametrize(
    ("tool", "options", "status"),
    [
        ("plain", [], 1),
        ("flux", [], 0),
        ("argo", [], 0),
        ("argo", ["ServerSideApply=true"], 1),
        ("argo", ["ServerSideApply=true", "Validate=false"], 0),
    ],
)
def test_a_stray_field_is_dropped_where_the_tool_drops_it(cluster, sync, tool, options, status):
    result = sync(web(securityContext={"fsGroup": 1, "runAsUser": 2}), tool, options, status)
    assert "securityContext.fsGroup" in result.err
    assert "correct the field's name" in result.err
    assert status or pod(cluster)["containers"][0]["securityContext"] == {"runAsUser": 2}


def test_flux_drops_only_the_status_of_a_custom_object(cluster, sync):
    define(cluster, v1={"a": {"type": "string"}})
    sync(custom(cluster, spec={"a": "1"}, status={"gone": 1}), "flux")
    assert ".spec.b" in sync(custom(cluster, spec={"b": "1"}), "flux", status=1).err
    assert custom_spec(cluster) == {"a": "1"}


def test_defaults_and_hand_edits_in_the_way_go_and_no_others(cluster, sync):
    service = manifest("v1", "Service", "svc", spec={"ports": [{"name": "web", "port": 80}]})
    mounts = [{"name": "v", "mountPath": "/v"}]
    sync(web([{"name": "v"}], volumeMounts=mounts) + service + workload("db", "StatefulSet"))
    edit(cluster, workingDir="/theirs")
    cluster.patch("services", "svc", {"spec": {"ports": [{"name": "web", "port": 81}]}}, "kubectl-edit")
    on_delete = workload("db", "StatefulSet", updateStrategy={"type": "OnDelete"})
    sync(web([{"name": "v", "configMap": {"name": "c"}}], volumeMounts=mounts) + service + on_delete)
    assert pod(cluster)["volumes"][0].keys() == {"name", "configMap"}
    assert pod(cluster)["containers"][0]["workingDir"] == "/theirs"
    assert [each["port"] for each in cluster.get("services", "svc")["spec"]["ports"]] == [80]
    assert cluster.get("statefulsets", "db")["spec"]["updateStrategy"] == {"type": "OnDelete"}


def test_flux_removes_what_kubectl_added_but_no_restart_count_or_protection(cluster, sync):
    merge = config_map("merge", annotated("kustomize.toolkit.fluxcd.io/ssa", "Merge"), a="1")
    text, ignore = web() + merge + config_map("x", a="1"), [{"paths": ["/data/kept"]}]
    sync(text, "flux", ignore=ignore)
    edit(cluster, command=["sleep"])
    cluster.kubectl("scale", "deployment", "web", "--replicas=4")
    cluster.kubectl("rollout", "restart", "deployment/web")
    cluster.kubectl("annotate", "deployment", "web", "keyhaul.dev/prune=disabled")
    for name in ("merge", "x"):
        cluster.patch("configmaps", name, {"data": {"b": "2", "kept": "3"}}, "kubectl-edit")
    sync(text, "flux", ignore=ignore)
    live = cluster.get("deployments", "web")
    assert "command" not in pod(cluster)["containers"][0]
    assert (live["spec"]["replicas"], live["metadata"]["annotations"]["keyhaul.dev/prune"]) == (4, "disabled")
    assert "kubectl.kubernetes.io/restartedAt" in live["spec"]["template"]["metadata"]["annotations"]
    assert cluster.get("configmaps", "merge")["data"] == {"a": "1", "b": "2", "kept": "3"}
    assert cluster.get("configmaps", "x")["data"] == {"a": "1", "kept": "3"}


def test_what_a_controller_fills_in_stays(cluster, sync):
    selectors = {"clusterRoleSelectors": [{"matchLabels": {"in": cluster.name}}]}
    role = manifest(f"{RBAC}/v1", "ClusterRole", cluster.name, rules=[], aggregationRule=selectors)
    config = {"url": "https://127.0.0.1:9/", "caBundle": "Cg=="}
    hook = {"name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
    group, name = "admissionregistration.k8s.io/v1", f"{cluster.name}-hook"
    text = role + manifest(
        group, "ValidatingWebhookConfiguration", name, webhooks=[{**hook, "clientConfig": config}]
    )
    sync(text)
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    filled = {**hook, "clientConfig": {**config, "caBundle": base64.b64encode(b"x" * 500).decode()}}
    cluster.request("PATCH", f"/apis/{RBAC}/v1/clusterroles/{cluster.name}", {"rules": rules})
    cluster.request("PATCH", f"/apis/{group}/validatingwebhookconfigurations/{name}", {"webhooks": [filled]})
    assert set(actions(sync(text)).values()) == {"unchanged"}


def test_replace_leaves_only_what_git_has_once_that_changes(cluster, sync):
    sync(config_map("x", a="1"), "argo", ["Replace=true"])
    uid = cluster.patch("configmaps", "x", {"data": {"extra": "x"}})["metadata"]["uid"]
    assert actions(sync(config_map("x", a="1"), "argo", ["Replace=true"]))["x"] == "unchanged"
    sync(config_map("x", a="2"), "argo", ["Replace=true"])
    assert (cluster.get("configmaps", "x")["data"], cluster.uid("configmaps", "x")) == ({"a": "2"}, uid)


def test_a_forced_job_runs_again_when_its_application_changes(cluster, sync):
    task = job("task", annotated(OPTIONS, "Force=true,Replace=true"))
    sync(task + config_map("x", a="1"), "argo")
    uid = cluster.uid("jobs", "task")
    assert actions(sync(task + config_map("x", a="2"), "argo"))["task"] == "recreated"
    assert cluster.uid("jobs", "task") not in (uid, None)


@pytest.mark.parametrize(("tool", "status", "role"), [("argo", 0, "view"), ("flux", 1, "admin")])
def test_only_an_application_changes_a_role_ref_unasked(cluster, sync, tool, status, role):
    def binding(name):
        return manifest(
            f"{RBAC}/v1", "RoleBinding", "b", roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": name}
        )

    sync(binding("admin"), tool)
    sync(binding("view"), tool, status=status)
    assert cluster.kubectl("get", "rolebinding", "b", "-o", "jsonpath={.roleRef.name}") == role


@pytest.mark.parametrize("repeats", [[], env("A1", "A2")], ids=["server-side", "client-side"])
def test_replace_also_acts_when_it_repairs_drift(cluster, sync, repeats):
    text = web(workingDir="/ours", env=repeats)
    sync(text, "argo", ["Replace=true"])
    edit(cluster, workingDir="/theirs", command=["sleep"])
    assert actions(sync(text, "argo", ["Replace=true"]))["web"] == "configured"
    [main] = pod(cluster)["containers"]
    assert (main["workingDir"], main.get("command"), main.get("env", [])) == ("/ours", None, repeats)


@pytest.mark.parametrize(
    ("subject", "has_other", "role"),
    [
        ("own", False, "cluster-admin"),
        ("group", False, "cluster-admin"),
        ("own", True, "view"),
        ("other", True, "view"),
    ],
)
def test_a_unit_does_not_lose_the_binding_that_it_acts_through(cluster, sync, subject, has_other, role):
    account = {"kind": "ServiceAccount", "name": "tenant", "namespace": cluster.name}
    group = {"kind": "Group", "name": f"system:serviceaccounts:{cluster.name}", "apiGroup": RBAC}
    subjects = [{"own": account, "group": group, "other": account | {"name": "other"}}[subject]]

    def binding(role, kind="RoleBinding", name="b", subjects=subjects):
        reference = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
        return manifest(f"{RBAC}/v1", kind, name, roleRef=reference, subjects=subjects)

    cluster.kubectl("apply", "--server-side", "-f-", stdin=binding("cluster-admin"))
    if has_other:
        cluster.kubectl(
            "apply", "-f-", stdin=binding("cluster-admin", "ClusterRoleBinding", cluster.name, [account])
        )
    spec = {"force": True, "serviceAccountName": "tenant", "targetNamespace": cluster.name}
    sync(binding("cluster-admin"), "flux", **spec)
    result = sync(binding("view"), "flux", status=int(role != "view"), **spec)
    assert ("give the binding a new name" in result.out) == (role != "view")
    assert cluster.kubectl("get", "rolebinding", "b", "-o", "jsonpath={.roleRef.name}") == role


def test_a_hook_with_a_generated_name_may_have_repeats_nulls_and_strays(cluster, sync):
    template = yaml.safe_load(web(env=env("A1", "A2"), args=None, stray=1))["spec"]["template"]
    metadata = {"generateName": "hook-", **annotated("argocd.argoproj.io/hook", "PreSync")}
    body = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": template}
    sync(config_map("x") + "---\n" + yaml.safe_dump(body), "argo")
    [made] = cluster.request("GET", f"/api/v1/namespaces/{cluster.name}/podtemplates")["items"]
    assert made["template"]["spec"]["containers"][0]["env"] == env("A1", "A2")
    del template["spec"]["containers"][0]["env"]  # the relay passes on only the server's last warning
    assert "stray" in sync(config_map("x") + "---\n" + yaml.safe_dump(body), "argo").err


@pytest.mark.parametrize("repeats", [[], env("A1", "A2")], ids=["server-side", "client-side"])
@pytest.mark.parametrize(("tool", "status"), [("plain", 1), ("argo", 0)])
def test_a_stray_field_with_a_no_break_space_is_named_as_such(cluster, sync, tool, status, repeats):
    for _ in ("create", "update"):
        result = sync(web(env=repeats, **{"\u00a0\u00a0args": ["x"]}), tool, status=status)
        assert "has a no-break space" in result.out + result.err
        sync(web(env=repeats), tool)
