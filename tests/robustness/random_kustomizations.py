"""Seeded trees of kustomizations. Names are few, so that objects collide and refer to each other."""

import json

from keyhaul.yamlio.objects import dump_yaml
from tests.robustness.random_yaml import Bare, Writer

NAMES = ("a", "b", "web", "default", "a-1", "${APP}", "on")
NAMESPACES = ("default", "one", "two", "one-x")
KEYS = ("a", "b", "c", "B", "a1", "a10", "a2", "a01", "a_b", "a-b", "a.b/c", "yes", "name", "_z", "x y")
TEXTS = (
    *(
        "a",
        "web",
        "yes",
        "No",
        "on",
        "y",
        "1",
        "007",
        "1.5",
        "true",
        "null",
        "~",
        "",
        " ",
        "a: b",
        "a #b",
        "é😀",
    ),
    *("2024-01-01", "1e3", "0x1F", "1:30", "<a&b>", "it's", '"', "a\\b", "*a", "- a", "${V}", "=", "a\u00a0"),
    *(
        "one\ntwo\n",
        "one\ntwo",
        "a\n\nb\n",
        "a\n  b\nc\n",
        "a \nb\n",
        "a\n\tb\n",
        "# a\n---\nb\n",
        "long  word " * 20,
    ),
)
SCALARS = (
    *(0, 1, -7, 8080, 10**12, 0.5, -2.25, True, False, None),
    *map(
        Bare,
        ("0644", "1.0", "1.10", "yes", "Off", "~", "NULL", "True", "1.2.3", "10m", "1:30", "-a", "0.000001"),
    ),
)
ODD_SCALARS = (
    *map(
        Bare,
        ("2024-01-01", "2024-01-01T10:00:00Z", "1e3", "1_000", "0x1F", "0o17", "0b-1", "089", "+1", ".5"),
    ),
    *map(
        Bare,
        ("-0", "-0.0", "9" * 20, "1" + "0" * 21, ".inf", "<<", "!!str 1", "!a b", "a?b", '"\\/"', '"\\x85"'),
    ),
    *("\na\n", " a\nb\n", "\ta\nb", "a\n\n", "a\r\nb", "\x7f", "\u2028", "\n", 1e21, 2**53 + 1),
)
ODD_KEYS = (
    *map(Bare, ("1", "true", "null", "<<", "2024-01-01")),
    "1",
    "true",
    "",
    " a",
    "é",
    "$patch",
    "k" * 1100,
)
ODD_ANNOTATIONS = (
    *({}, None, [], {"a": 1}, {"a": None}, {"a": True}, {"config.kubernetes.io/local-config": "true"}),
    *({"config.kubernetes.io/index": "1"}, {"internal.config.kubernetes.io/needsHashSuffix": "enabled"}),
)
RBAC, ADMISSION = "rbac.authorization.k8s.io/v1", "admissionregistration.k8s.io/v1"
CUSTOM = (("example.org/v1", "Widget"), ("example.org/v2", "Widget"), ("a.x-k8s.io/v1", "ClusterThing"))


class Tree:
    """`files` has them by absolute path, with the top at /t/top."""

    def __init__(self, chance):
        self.chance, self.files, self.objects = chance, {}, []
        self.oddness = chance.choice((0, 0, 0, 0.01, 0.04))
        self.theme = chance.choice((self._custom, self._user_of_data, self._access, self._any))
        self._layer("/t/top", "Kustomization", 0)

    def pick(self, *choices):
        return self.chance.choice(choices)

    def sometimes(self, share):
        return self.chance.random() < share

    def some(self, make, most=3):
        return [make() for _ in range(self.chance.randint(1, most))]

    def is_odd(self):
        return self.sometimes(self.oddness)

    def name(self):
        return self.pick("1", "a,b", "true", "", None) if self.is_odd() else self.pick(*NAMES)

    def text(self):
        return self.pick(*ODD_SCALARS) if self.is_odd() else self.pick(*TEXTS)

    def key(self):
        return self.pick(*ODD_KEYS) if self.is_odd() else self.pick(*KEYS)

    def pairs(self):
        return {self.key(): self.pick(*TEXTS[:12], self.text()) for _ in range(self.chance.randint(1, 3))}

    def value(self, depth=0):
        kind = self.chance.random() + depth * 0.15
        if kind < 0.45:
            return {self.key(): self.value(depth + 1) for _ in range(self.chance.randint(0, 4))}
        if kind < 0.6:
            items = (self.value(depth + 1) for _ in range(self.chance.randint(0, 3)))
            return [each for each in items if self.is_odd() or each not in (None, "~", "NULL")]
        return self.text() if self.sometimes(0.6) else self.pick(*SCALARS)

    def _write(self, path, documents):
        writer = Writer(self.chance)
        between = self.pick("---\n", "---\n", "--- # next\n", "---\n---\n", "---\n# none\n---\n")
        text = self.pick("", "---\n") + between.join(map(writer.document, documents))
        text = text.replace("\n", "\r\n") if self.sometimes(0.03) else text
        self.files[path] = (text.rstrip("\n") if self.sometimes(0.1) else text).encode()

    def _object(self):
        (api_version, kind), fields = self.pick(self.theme, self.theme, self._any)()
        metadata = {"name": self.name()}
        for name, make, share in (
            ("namespace", lambda: self.pick(*NAMESPACES), 0.4),
            ("labels", self.pairs, 0.3),
            ("annotations", self.pairs, 0.3),
        ):
            if self.sometimes(share):
                metadata[name] = make()
        if self.is_odd() or self.is_odd():
            metadata[self.pick("annotations", "annotations", "labels", "namespace")] = self.pick(
                *ODD_ANNOTATIONS
            )
        if self.sometimes(0.9):  # or most builds would fail for an object that is given twice
            taken = [each["metadata"]["name"] for each in self.objects if each["kind"] == kind]
            metadata["name"] = f"n{len(taken)}" if metadata["name"] in taken else metadata["name"]
        self.objects.append(body := {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields})
        return {"apiVersion": "v1", "kind": "List", "items": [body]} if self.is_odd() else body

    def _named(self, key="name"):
        return self.value(2) if self.is_odd() else {key: self.name()}

    def _custom(self):
        spec = {self.key(): self.value() for _ in range(3)}
        if self.sometimes(0.1):
            containers = [{"name": "a", "image": "1"}, {"name": "a"}]
            spec["inner"] = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": containers}}
        return self.pick(*CUSTOM), {"spec": spec}

    def _pod(self):
        def container():
            source = self.pick("configMap", "secret")
            env = [{"name": "A", "valueFrom": {f"{source}KeyRef": self._named()}}]
            image = self.pick("app", "app", "r.io:5000/app", "rxio/app") + self.pick(
                "", ":1", ":1@sha256:a", "@sha256:a"
            )
            return {"name": "c", "image": image, "env": env, "envFrom": [{f"{source}Ref": self._named()}]}

        volumes = (
            {"configMap": self._named()},
            {"image": {"reference": "app:1"}},
            {"secret": self._named("secretName")},
            {"projected": {"sources": [{"secret": self._named()}, {"configMap": self._named()}]}},
            {"persistentVolumeClaim": self._named("claimName")},
        )
        return {
            self.pick("containers", "initContainers", "ephemeralContainers"): self.some(container, 2),
            "volumes": self.some(lambda: self.pick(*volumes)),
            "imagePullSecrets": [self._named()],
            "serviceAccountName": self.name(),
        }

    def _user_of_data(self):
        template = {"template": {"spec": self._pod()}}
        workloads = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")
        rules = {"rules": [{"resourceNames": self.some(self.name)}]}
        return self.pick(
            *(((self.pick("apps/v1", "example.org/v1"), kind), {"spec": template}) for kind in workloads),
            (("batch/v1", "Job"), {"spec": template}),
            (("v1", "ReplicationController"), {"spec": template}),
            (("serving.knative.dev/v1", "Service"), {"spec": template}),
            (("batch/v1", "CronJob"), {"spec": {"jobTemplate": {"spec": template}}}),
            (("v1", "Pod"), template["template"]),
            (("v1", "PodTemplate"), template),
            (("v1", "ServiceAccount"), {"imagePullSecrets": [self._named()], "secrets": [self._named()]}),
            (("networking.k8s.io/v1", "Ingress"), {"spec": {"tls": [self._named("secretName")]}}),
            (("storage.k8s.io/v1", "StorageClass"), {"parameters": self._named("secretName")}),
            (("v1", "PersistentVolume"), {"spec": {"azureFile": self._named("secretName")}}),
            ((RBAC, self.pick("Role", "ClusterRole")), rules),
        )

    def _reference(self):
        return {"name": self.name(), **({"namespace": self.pick(*NAMESPACES)} if self.sometimes(0.7) else {})}

    def _access(self):
        subjects = self.some(lambda: {"kind": self.pick("ServiceAccount", "User"), **self._reference()})
        binding = {"subjects": subjects, "roleRef": {"kind": "Role", "name": self.name()}}
        service = {"service": self._reference()}
        hooks = self.pick("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
        conversion = {"conversion": {"webhook": {"clientConfig": service}}}
        return self.pick(
            *[(("v1", "ServiceAccount"), {})] * 4,
            *[(("v1", "Service"), {"spec": {"ports": [{"port": 80}]}})] * 2,
            *[((RBAC, kind), binding) for kind in ("RoleBinding", "RoleBinding", "ClusterRoleBinding")],
            ((ADMISSION, hooks), {"webhooks": [{"clientConfig": service}]}),
            (("apiregistration.k8s.io/v1", "APIService"), self.pick({}, {"spec": service})),
            (("apiextensions.k8s.io/v1", "CustomResourceDefinition"), {"spec": self.pick({}, conversion)}),
        )

    def _any(self):
        others = (
            *(("v1", kind) for kind in ("Namespace", "ConfigMap", "Secret", "LimitRange", "ResourceQuota")),
            ("scheduling.k8s.io/v1", "PriorityClass"),
            ("policy/v1", "PodDisruptionBudget"),
            ("flowcontrol.apiserver.k8s.io/v1", "FlowSchema"),
            (ADMISSION, "ValidatingAdmissionPolicy"),
        )
        if self.sometimes(0.5):
            return self.pick(*others), {"data": self.pairs()}
        return self.pick(self._custom, self._user_of_data, self._access)()

    def _changed(self, value):
        if not isinstance(value, dict):
            alike = self.text() if type(value) is str else [self.text()] if isinstance(value, list) else 3
            return self.value(1) if self.sometimes(0.1) else self.pick(alike, alike, Bare("null"))
        kept = {key: self._changed(each) for key, each in value.items() if self.sometimes(0.5)}
        return kept | ({self.pick("new", "more"): self.value(1)} if self.sometimes(0.5) else {})

    def _patch(self, folder, candidates):
        custom = [each for each in candidates if "." in each["apiVersion"]]
        target = self.pick(*(custom if custom and self.sometimes(0.7) else candidates))
        metadata = {key: each for key, each in target["metadata"].items() if key in ("name", "namespace")}
        if self.sometimes(0.3):
            pairs = self.pick(None, {}) if self.sometimes(0.3) else self.pairs()
            metadata[self.pick("labels", "annotations")] = pairs
        rest = {key: self._changed(target[key]) for key in ("spec", "data") if key in target}
        patch = {"apiVersion": target["apiVersion"], "kind": target["kind"], "metadata": metadata, **rest}
        entry = {}
        if self.sometimes(0.6):
            group, _, version = target["apiVersion"].rpartition("/")
            more = {"group": group, "version": version, "namespace": self.pick("default", "one.*", "one|two")}
            more["name"] = self.pick(".*", "a.*", "a|b", "(web|on)", "a")
            entry["target"] = {
                "kind": target["kind"],
                **{k: v for k, v in more.items() if self.sometimes(0.3)},
            }
            metadata["name"] = "_"
            if self.sometimes(0.5):
                patch = self.some(lambda: self._operation(target), 2)
        if self.sometimes(0.5):
            is_json = isinstance(patch, list) and self.sometimes(0.3)
            return entry | {"patch": json.dumps(patch) if is_json else Writer(self.chance).document(patch)}
        self._write(f"{folder}/{(name := f'patch-{len(self.files)}.yaml')}", [patch])
        return entry | {"path": f"./{name}"}

    def _operation(self, target):
        path, value = "", {key: each for key, each in target.items() if key not in ("apiVersion", "kind")}
        while isinstance(value, dict | list) and value and (path.count("/") < 2 or self.sometimes(0.7)):
            step = self.pick(*(value if isinstance(value, dict) else range(len(value))))
            if (path, step) in (("/metadata", "name"), ("/metadata", "namespace")) and not self.is_odd():
                return {"op": "add", "path": "/metadata/annotations/a~1b", "value": self.text()}
            path, value = f"{path}/{str(step).replace('/', '~1')}", value[step]
        if isinstance(value, dict | list) and self.sometimes(0.5):
            step = "new" if isinstance(value, dict) else self.pick("-", 0, len(value), len(value) + 1)
            return {"op": "add", "path": f"{path}/{step}", "value": self.value(1)}
        return {"op": self.pick("add", "replace", "remove"), "path": path, "value": self.value(2)}

    def _image(self):
        changes = {"newName": self.pick("new", "app", "r.io/app"), "newTag": "2", "digest": "sha256:ff"}
        chosen = {key: each for key, each in changes.items() if self.sometimes(0.5)}
        return {"name": self.pick("app", "app", "r.io:5000/app", "r.io/app", "app:1"), **chosen}

    def _options(self):
        options = {"labels": self.pairs(), "annotations": self.pairs(), "immutable": self.pick(True, False)}
        options["disableNameSuffixHash"] = self.pick(True, False)
        return {key: each for key, each in options.items() if self.sometimes(0.3)}

    def _generator(self, folder):
        entry = {"name": self.name(), "literals": [f"l={self.text()}", f"m='{self.pick(*TEXTS[:9])}'"]}
        name = f"data-{len(self.files)}"
        if self.sometimes(0.3):
            self.files[f"{folder}/{name}"] = self.pick(str(self.text()), "x" * 52, "x" * 105).encode()
            entry["files"] = [f"{self.pick('f.txt', 'yes', '_')}=./{name}"]
        elif self.sometimes(0.3):
            self.files[f"{folder}/{name}"] = f'# a\n\n  A=1 \nB="b"\nC\nD={self.text()}'.encode()
            entry["envs"] = [f"./{name}"]
        more = {"namespace": self.pick(*NAMESPACES), "options": self._options()}
        more["behavior"] = "merge" if self.is_odd() else "create"
        return entry | {key: each for key, each in more.items() if self.sometimes(0.25)}

    def _layer(self, folder, kind, depth):
        first = 0 if kind == "Component" else len(self.objects)
        layer = {"kind": kind, "resources": []}
        for number in range(self.chance.randint(1, 3)):
            if depth < 2 and self.sometimes(0.25):
                self._layer(f"{folder}-{number}", "Kustomization", depth + 1)
                layer["resources"].append(f"./../{folder[3:]}-{number}")
            else:
                self._write(f"{folder}/{number}.yaml", self.some(self._object, 2))
                layer["resources"].append(f"./{number}.yaml")
        if depth < 2 and self.sometimes(0.15):
            self._layer(f"{folder}-c", "Component", depth + 1)
            layer["components"] = [f"./../{folder[3:]}-c"]
        generates = 0.6 if self.theme == self._user_of_data else 0.05
        patches = 0.7 if self.theme == self._custom else 0.1
        for name, make, share in (
            ("namespace", lambda: self.pick(*NAMESPACES), 0.5),
            ("labels", lambda: [{"pairs": self.pairs(), "includeSelectors": self.is_odd()}], 0.15),
            ("commonAnnotations", self.pairs, 0.1),
            ("configMapGenerator", lambda: [self._generator(folder)], generates),
            (
                "secretGenerator",
                lambda: [self._generator(folder) | {"type": self.pick("", "a/b")}],
                generates,
            ),
            ("generatorOptions", self._options, generates / 3),
            ("patches", lambda: self.some(lambda: self._patch(folder, self.objects[first:]), 2), patches),
            ("images", lambda: self.some(self._image, 2), generates / 2),
            ("namePrefix", lambda: "p-", self.oddness),
        ):
            if self.sometimes(share):
                layer[name] = make()
        self.files[f"{folder}/kustomization.yaml"] = dump_yaml([layer]).encode(errors="replace")
