"""Small histories, each of one thing that a tool could get wrong. The last commit of each can be applied."""

import json

import yaml

from compare.sources import SOURCES
from compare.trial import Step
from tests.support.helm import BOOTSTRAP, NO_WAIT, from_repository, release, source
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


def released(chart, file="release.yaml", beside=None, how=None, **spec):
    """The files of a HelmRelease whose chart lies beside it. `how` goes into its `chart.spec`."""
    origin = {"spec": {"chart": "./app/chart", "sourceRef": BOOTSTRAP, **(how or {})}}
    spec = {"install": NO_WAIT, "upgrade": NO_WAIT, "uninstall": NO_WAIT, **spec}
    declared = {file: release(chart=origin, **spec), **(beside or {})}
    files = {f"chart/{name}": text for name, text in chart.items()}
    return {"kustomization.yaml": kustomize(resources=list(declared)), **declared, **files}


def chart(version, *objects, **files):
    """Flux passes over a changed chart in Git unless it has a new version."""
    head = f"apiVersion: v2\nname: app\nversion: {version}.0.0\n"
    return {"Chart.yaml": head, "templates/all.yaml": "".join(objects), **files}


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
_SECRET = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: made}\n"
VALUES = _SECRET + "stringData: {all: {{ toJson .Values | quote }}}\n"
KEYS = _SECRET + "data:\n{{- range $k, $v := .Values.keys }}\n  {{ $k }}: {{ b64enc $v }}\n{{- end }}\n"
VERSIONED = config_map("a", version="v{{ .Chart.Version }}")
TWO_ENVS = workload("web", env={"A": "1", "B": "2"})
KEPT = config_map("b", annotated("helm.sh/resource-policy", "keep"))
VALUES_FROM = {
    "metadata": annotated("keyhaul.dev/as-altered", "a.pin"),
    "values": {"a": {"inline": 1}, "b": "inline"},
    "valuesFrom": [
        {"kind": "ConfigMap", "name": "given"},
        {"kind": "Secret", "name": "given", "valuesKey": "pin", "targetPath": "a.pin"},
        {"kind": "Secret", "name": "absent", "optional": True},
    ],
    "beside": {
        "given.yaml": config_map("given", **{"values.yaml": "{a: {from: 1}, b: from, c: [1]}"}),
        "given.enc.yaml": secret("given", pin="123456789012"),
    },
}
POST_RENDERED = {
    "postRenderers": [{"kustomize": {key: TRANSFORMS[key] for key in ("images", "patches")}}],
    "commonMetadata": TRANSFORMS["commonMetadata"],
}
HELM_HOOK = config_map(
    "hook", annotated("helm.sh/hook", "pre-install,pre-upgrade"), at="r{{ .Release.Revision }}"
)
CORRECTED = released(chart(1, A, WEB), driftDetection={"mode": "enabled"})
MOVED_VALUES = ("Secret/$TREE/app-keyhaul-values",)
ABSENT = {"kustomization.yaml": kustomize(resources=["b.yaml"]), "b.yaml": B}


def with_keys(**keys):
    unheld = annotated("keyhaul.dev/holds-pruning", "disabled")  # or a delegated one would keep the canary
    return released(chart(1, KEYS), "release.enc.yaml", metadata=unheld, values={"keys": keys})


def with_crd(version, policy):
    definition = changed(
        crd("$TREE.test"), lambda body: body["metadata"].update(labels={"at": f"v{version}"})
    )
    files = chart(version, widget("$TREE.test"), **{"crds/a.yaml": definition})
    return released(files, upgrade=NO_WAIT | {"crds": policy})


BY_REFERENCE = release(chartRef={"kind": "OCIRepository", "name": "charts"}) + source(
    "OCIRepository", "oci://$REGISTRY/$TREE/app", insecure=True, ref={"semver": "*"}
)
BY_RANGE = release(chart=from_repository("<3")) + source(
    "HelmRepository", "oci://$REGISTRY/$TREE", type="oci", insecure=True
)
PLACEHOLDER = changed(
    crd("$TREE.test"),
    lambda body: body["spec"].update(
        conversion={
            "strategy": "Webhook",
            "webhook": {
                "conversionReviewVersions": ["v1"],
                "clientConfig": {"service": {"namespace": "$TREE", "name": "web"}, "caBundle": "Cg=="},
            },
        }
    ),
)


def only_keyhaul_releases(version, body, field):
    return Step(released(chart(version, body)), listed=("Flux failed", f"Deployment/$TREE/web spec {field}"))


RELEASES = {
    "release-by-reference": [Step(BY_REFERENCE, published=chart(each, VERSIONED)) for each in (1, 2)],
    "release-by-range": [Step(BY_RANGE, published=chart(each, VERSIONED)) for each in (1, 2, 3)],
    "release-strategy": [Step(released(chart(1, WEB))), only_keyhaul_releases(2, RECREATED, "strategy")],
    "release-repeated-env": [
        Step(released(chart(1, WEB))),
        only_keyhaul_releases(2, TWICE, "template spec containers 0 env 1"),
    ],
    "release-beside-crds": [
        Step(released(chart(1, A, **{"crds/a.yaml": crd("$TREE.test") + B})), listed=("ConfigMap/$TREE/b",))
    ],
    "release": [
        Step(released(chart(1, A, B, TWO_ENVS, service()))),
        Step(released(chart(2, A, TWO_ENVS, service()))),
        Step(released(chart(3, config_map("a"), WEB)), is_later=True),
    ],
    "release-secret": [
        Step(with_keys(user="me", password="hunter-2")),
        Step(with_keys(user="me", password="hunter-3")),
        Step(with_keys(password="hunter-4"), is_later=True),
    ],
    "release-delegated": [
        Step(with_keys(user="me", password="hunter-2"), is_delegated=True, adopted=MOVED_VALUES),
        Step(with_keys(password="hunter-3"), is_later=True, listed=MOVED_VALUES),
        Step(ABSENT, is_later=True),
    ],
    "release-values": [Step(released(chart(1, VALUES), **VALUES_FROM))],
    "release-values-files": [
        Step(
            released(
                chart(1, VALUES, **{"values.yaml": "{a: 1, b: 1}", "more.yaml": "{b: 2, c: 2}"}),
                how={"valuesFiles": ["./app/chart/more.yaml"]},
            )
        )
    ],
    "release-revision": [Step(released(chart(1, VERSIONED), how={"reconcileStrategy": "Revision"}))],
    "release-post-rendered": [
        Step(released(chart(1, A, WEB), **POST_RENDERED)),
        Step(released(chart(1, A, WEB))),
    ],
    "release-hook": [Step(released(chart(each, A, HELM_HOOK))) for each in (1, 2)],
    "release-crds": [
        Step(with_crd(1, "Skip")),
        Step(with_crd(2, "Skip")),
        Step(with_crd(2, "CreateReplace")),  # alone, or Flux could get the chart first
        Step(with_crd(3, "CreateReplace")),
    ],
    "release-forced": [
        Step(
            released(
                chart(each, claim("a"), config_map("a", key=f"v{each}")), upgrade=NO_WAIT | {"force": True}
            )
        )
        for each in (1, 2)
    ],
    "release-drift": [Step(CORRECTED), Step(CORRECTED, edit=by_hand("configmap/a", {"data": {"key": "2"}}))],
    "release-removed": [
        Step(released(chart(1, A, KEPT))),
        Step({"kustomization.yaml": kustomize(resources=["a.yaml"]), "a.yaml": WEB}),
    ],
    "release-removed-later": [Step(released(chart(1, A, WEB))), Step(ABSENT, is_later=True)],
    "release-renamed": [
        Step(released(chart(1, config_map("{{ .Release.Name }}")), releaseName=name)) for name in "ab"
    ],
}

FOR_FLUX = RELEASES | {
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
    "placeholder-ca": [Step(PLACEHOLDER), Step(PLACEHOLDER + A)],
    "invalid-object": [
        Step(A + widget("$TREE.test"), fails=True, listed=("ConfigMap/$TREE/a",)),
        Step(A),
    ],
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
FOLDERS = {f"{name}/all.yaml": config_map(name) for name in "abc"}
LEAVING = {
    "b/hooks.yaml": config_map("before", annotated(f"{ARGO}/hook", "PreDelete"))
    + config_map("after", annotated("helm.sh/hook", "post-delete"))
    + config_map(
        "brief",
        {"annotations": {f"{ARGO}/hook": "PostDelete", f"{ARGO}/hook-delete-policy": "HookSucceeded"}},
    )
}
RESPELLED = {
    "templates/b.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: b}\n"
    "data: {type: '{{ kindOf .Values.tag }}'}\n",
    ".argocd-source.yaml": "Path: canary\nhelm: {ReleaseName: first, releasename: last, "
    "parameters: [{Name: tag, value: '20260822', forcestring: true}]}\n",
}
BY_FOLDER = {
    "set": {
        "generators": [{"git": {"repoURL": "$URL", "revision": "main", "directories": [{"path": "app/*"}]}}]
    },
    "each": "{{path.basename}}",
    "source": {"path": "{{path}}"},
}
BY_FILE = {
    "set": {
        "goTemplate": True,
        "generators": [{"git": {"repoURL": "$URL", "revision": "main", "files": [{"path": "app/*.json"}]}}],
    },
    "each": "{{ .team.name | normalize }}",
    "source": {
        "path": "app",
        "helm": {"parameters": [{"name": "tag", "value": "{{ .team.size }}-{{ .path.filename }}"}]},
    },
}


def by_list(*names):
    generator = {"list": {"elements": [{"name": each} for each in names]}}
    return {"set": {"generators": [generator]}, "each": "{{name}}", "source": {"path": "app/{{name}}"}}


def without(files, name):
    return {key: text for key, text in files.items() if key != name}


TEAMS = CHART | {
    "a.json": '{"team": {"name": "A_b", "size": 20260114}}',
    "b.json": '{"team": {"name": "c", "size": 1.5}}',
}
KSOPS = {
    "kustomization.yaml": kustomize(resources=["a.yaml"], generators=["ksops.yaml"]),
    "ksops.yaml": manifest("viaduct.ai/v1", "ksops", "secrets", files=["a.enc.yaml"]),
    "a.yaml": A,
    "a.enc.yaml": secret("a", password="hunter-2"),
}
PLUGGED_CHART = CHART | {"templates/b.yaml": VALUES, "secrets.enc.yaml": "password: hunter-2\n"}
PLUGGED = {
    "plugin": {"name": "keyhaul", "parameters": [{"name": "values-files", "array": ["secrets.enc.yaml"]}]}
}
_SHARED = (
    *("pruning", "removed-fields", "emptied-maps", "nulls", "quantities", "immutable", "service-type"),
    *(
        "volume-source",
        "changed-by-hand",
        "added-by-hand",
        "deleted-by-hand",
        "stray-field",
        "invalid-object",
    ),
)

FOR_ARGO = {name: FOR_FLUX[name] for name in _SHARED} | {
    "set-list": [
        Step(FOLDERS, by_list(*"abc")),
        Step(FOLDERS, by_list(*"ab")),
        Step(FOLDERS, by_list("a"), is_later=True),
    ],
    "set-folders": [Step(FOLDERS, BY_FOLDER), Step(without(FOLDERS, "c/all.yaml"), BY_FOLDER)],
    "set-files": [Step(TEAMS, BY_FILE), Step(without(TEAMS, "b.json"), BY_FILE)],
    "plugin-sops": [*FOR_FLUX["sops"], Step({"a.enc.yaml": secret("a", other="hunter-4")}, is_later=True)],
    "plugin-ksops": [Step(KSOPS)],
    "plugin-chart": [Step(PLUGGED_CHART, {"source": PLUGGED})],
    "replace": [
        Step(WEB, {"options": ["Replace=true"]}),
        Step(
            TWO_ENVS,
            {"options": ["Replace=true"]},
            edit=by_hand("deployment/web", {"metadata": {"labels": {"by": "hand"}}}, "other"),
        ),
    ],
    "forced-replace": [
        Step(
            changed(
                job("a", A=each),
                lambda body: body["metadata"].update(
                    annotated(f"{ARGO}/sync-options", "Force=true,Replace=true")
                ),
            )
        )
        for each in "12"
    ],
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
    "waves-and-hooks": [Step(A + HOOK + LATE, adopted=("ConfigMap/$TREE/hook uid",))],
    "prune-false": [Step(A + config_map("b", annotated(f"{ARGO}/sync-options", "Prune=false"))), Step(A)],
    "prune-last": [Step(each, {"options": ["PruneLast=true"]}) for each in (A + LATE, B)],
    "prune-orphan": [Step(each, {"options": ["PrunePropagationPolicy=orphan"]}) for each in (A + B, A)],
    "delete-hooks": [Step(FOLDERS | LEAVING, by_list(*"ab")), Step(FOLDERS | LEAVING, by_list("a"))],
    "letter-case": [Step(CHART | RESPELLED, {"source": {"helm": {"releaseName": "declared"}}})],
    "role-ref": [Step(binding(role)) for role in "ab"],
    "repeated-env": [Step(TWICE)],
    "strategy": [Step(WEB), Step(RECREATED)],
    "server-side": [
        Step(A + B, {"options": ["ServerSideApply=true"]}),
        Step(A, {"options": ["ServerSideApply=true"]}),
    ],
}
FOR_ARGO |= SOURCES
