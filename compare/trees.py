"""Small histories, each of one thing that a tool could get wrong. The last commit of each can be applied."""

import json

import yaml

from compare.trial import Step
from tests.support.manifests import annotated, claim, config_map, crd, job, manifest, secret, widget, workload

FLUX = "kustomize.toolkit.fluxcd.io"
RBAC = "rbac.authorization.k8s.io"
A, B = config_map("a", key="1"), config_map("b", key="2")
WEB = workload("web", env={"A": "1"})


def kustomize(**fields):
    return yaml.safe_dump(
        {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", **fields}
    )


def changed(text, change):
    body = yaml.safe_load(text)
    change(body)
    return "---\n" + yaml.safe_dump(body)


def pod(text, **fields):
    return changed(text, lambda body: body["spec"]["template"]["spec"].update(fields))


def container(text, **fields):
    return changed(text, lambda body: body["spec"]["template"]["spec"]["containers"][0].update(fields))


def service(**spec):
    return manifest("v1", "Service", "web", spec={"ports": [{"port": 80}], **spec})


def binding(role):
    reference = {"apiGroup": RBAC, "kind": "Role", "name": role}
    subjects = [{"kind": "ServiceAccount", "name": "default"}]
    return manifest(f"{RBAC}/v1", "RoleBinding", "a", roleRef=reference, subjects=subjects)


def by_hand(what, patch, manager="kubectl-edit"):
    return ("patch", what, f"--field-manager={manager}", "--patch", json.dumps(patch))


def only_keyhaul(app, field):
    """Flux cannot apply it."""
    return Step(app, listed=("Flux failed", f"Deployment/$TREE/web spec {field}"))


def generated(value):
    generators = {
        "configMapGenerator": [{"name": "settings", "literals": [f"a={value}"]}],
        "secretGenerator": [{"name": "login", "envs": ["login.enc.env"]}],
    }
    used = container(WEB, envFrom=[{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "login"}}])
    files = {"web.yaml": used, "login.enc.env": f"PASSWORD=hunter-{value}\n"}
    return {"kustomization.yaml": kustomize(resources=["web.yaml"], **generators), **files}


TRANSFORMS = {
    "namePrefix": "x-",
    "nameSuffix": "-y",
    "commonMetadata": {"labels": {"team": "a"}, "annotations": {"owner": "b"}},
    "images": [{"name": "example.invalid/image", "newTag": "2"}],
    "patches": [{"target": {"kind": "Deployment"}, "patch": "- {op: add, path: /spec/replicas, value: 3}"}],
}
COMPONENT = {
    "all.yaml": A,
    "kustomization.yaml": kustomize(resources=["all.yaml"]),
    "more/b.yaml": B,
    "more/kustomization.yaml": kustomize(
        apiVersion="kustomize.config.k8s.io/v1alpha1", kind="Component", resources=["b.yaml"]
    ),
}
VARIABLES = config_map(
    "a", plain="${A}", default="${B:=b}", kept="$${A}", bare="$A", cut="${A:1:2}", up="${A^^}"
)
NOT_SUBSTITUTED = config_map("b", annotated(f"{FLUX}/substitute", "disabled"), key="${A}")
AGGREGATED = manifest(
    f"{RBAC}/v1",
    "ClusterRole",
    "$TREE",
    aggregationRule={"clusterRoleSelectors": [{"matchLabels": {"to": "$TREE"}}]},
    rules=[],
)
NULLS = changed(WEB, lambda body: body["spec"]["template"]["metadata"].update(annotations=None))
TWICE = container(WEB, env=[{"name": "A", "value": "1"}, {"name": "A", "value": "2"}])
EXTRA_ENV = {"spec": {"template": {"spec": {"containers": [{"name": "main", "env": [{"name": "B"}]}]}}}}
RECREATED = workload("web", env={"A": "1"}, strategy={"type": "Recreate"})
JOB_LABELS = ("Job/$TREE/a metadata labels",)

FOR_FLUX = {
    "pruning": [Step(A + B + WEB + service()), Step(A + WEB)],
    "no-pruning": [Step(A + B, {"prune": False}), Step(A, {"prune": False})],
    "prune-disabled": [Step(A + config_map("b", annotated(f"{FLUX}/prune", "disabled"))), Step(A)],
    # In one commit, Flux could apply the change before it has read the suspension.
    "suspended": [Step(A), Step(A, {"suspend": True}), Step(A + B, {"suspend": True}), Step(A + B)],
    "nested-folders": [Step({"a/a.yml": A, "b/c/b.yaml": B, "notes.txt": "text"})],
    "sops": [
        Step({"a.enc.yaml": secret("a", user="me", password="hunter-2")}),
        Step({"a.enc.yaml": secret("a", password="hunter-3")}),
    ],
    "generators": [Step(generated(1)), Step(generated(2))],
    "transforms": [Step(A + WEB + binding("a"), TRANSFORMS)],
    "components": [Step(COMPONENT, {"components": ["more"]}), Step(COMPONENT)],
    "substitution": [Step(VARIABLES + NOT_SUBSTITUTED, {"postBuild": {"substitute": {"A": "value"}}})],
    "crd": [
        Step(crd("$TREE.test") + widget("$TREE.test")),
        Step(crd("$TREE.test") + widget("$TREE.test", "b")),
    ],
    "removed-fields": [
        Step(
            config_map("a", {"labels": {"x": "1"}}, a="1", b="2") + workload("web", env={"A": "1", "B": "2"})
        ),
        Step(config_map("a", a="1") + WEB),
    ],
    "emptied-maps": [
        Step(A + pod(WEB, nodeSelector={"a": "b"})),
        Step(config_map("a") + pod(WEB, nodeSelector={})),
    ],
    "nulls": [Step(container(NULLS, resources=None, args=None))],
    "quantities": [Step(container(WEB, resources={"limits": {"cpu": 0.5, "memory": "1024Mi"}}) + claim("a"))],
    "if-not-present": [
        Step(config_map("a", annotated(f"{FLUX}/ssa", "IfNotPresent"), key=value)) for value in "12"
    ],
    "forced-job": [Step(job("a", A=value), {"force": True}, listed=JOB_LABELS) for value in "12"],
    "immutable": [Step(WEB), Step(workload("web", label="other"), fails=True), Step(WEB)],
    "forced-role-ref": [Step(binding(role), {"force": True}) for role in "ab"],
    "aggregated-role": [Step(AGGREGATED), Step(AGGREGATED + A)],
    "service-type": [
        Step(service(type="NodePort", ports=[{"port": 80, "nodePort": 30080}])),
        Step(service()),
    ],
    "volume-source": [
        Step(pod(WEB, volumes=[{"name": "v", "emptyDir": {}}])),
        Step(pod(WEB, volumes=[{"name": "v", "configMap": {"name": "a"}}])),
    ],
    "changed-by-hand": [Step(A), Step(A, edit=by_hand("configmap/a", {"data": {"key": "2"}}))],
    "added-by-hand": [Step(WEB), Step(WEB, edit=by_hand("deployment/web", EXTRA_ENV))],
    "added-by-a-controller": [Step(WEB), Step(WEB, edit=by_hand("deployment/web", EXTRA_ENV, "other"))],
    "deleted-by-hand": [Step(A + B), Step(A + B, edit=("delete", "configmap/a"))],
    "stray-field": [Step(A + container(WEB, imagePulPolicy="Always"))],
    "repeated-env": [Step(WEB), only_keyhaul(TWICE, "template spec containers 0 env 1"), Step(WEB)],
    "strategy": [Step(WEB), only_keyhaul(RECREATED, "strategy"), Step(WEB)],
}

ARGO = "argocd.argoproj.io"
CHART = {
    "Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    "templates/a.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }}}\n"
    "data: {tag: '{{ .Values.tag }}', kube: '{{ .Capabilities.KubeVersion.Minor }}'}\n",
}
OVERLAY = {"namePrefix": "x-", "images": ["example.invalid/image:2"], "commonAnnotations": {"owner": "b"}}
HOOK = config_map("hook", annotated(f"{ARGO}/hook", "PreSync"))
LATE = config_map("late", annotated(f"{ARGO}/sync-wave", "1"))
_SHARED = (
    *("pruning", "removed-fields", "emptied-maps", "nulls", "quantities", "immutable", "service-type"),
    *("volume-source", "changed-by-hand", "added-by-hand", "deleted-by-hand", "stray-field"),
)

FOR_ARGO = {name: FOR_FLUX[name] for name in _SHARED} | {
    "recursion": [
        Step({"a.yaml": A, "b/b.yaml": B}, {"source": {"directory": {"recurse": each}}})
        for each in (True, False)
    ],
    "overlay": [
        Step(
            {"kustomization.yaml": kustomize(resources=["a.yaml"]), "a.yaml": A + WEB},
            {"source": {"kustomize": OVERLAY}},
        )
    ],
    "chart": [Step(CHART, {"source": {"helm": {"parameters": [{"name": "tag", "value": "20260114"}]}}})],
    "waves-and-hooks": [Step(A + HOOK + LATE)],
    "prune-false": [Step(A + config_map("b", annotated(f"{ARGO}/sync-options", "Prune=false"))), Step(A)],
    "role-ref": [Step(binding(role)) for role in "ab"],
    "repeated-env": [Step(TWICE)],
    "strategy": [Step(WEB), Step(RECREATED)],
    "server-side": [
        Step(A + B, {"options": ["ServerSideApply=true"]}),
        Step(A, {"options": ["ServerSideApply=true"]}),
    ],
}
