"""Writes a state of the model as a commit, and as the archives of a chart server."""

import gzip
import hashlib
import io
import json
import tarfile
import zlib
from collections import defaultdict
from pathlib import Path

from tests.model.clusters import LABEL
from tests.model.model import CANARY, HUB, ROOT, Item, State
from tests.model.sealing import Sealer, as_yaml

_SOURCE = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
_BROKEN = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: [broken\n"
_CONFIG = "[core]\nbare = true\n[uploadpack]\nallowAnySHA1InWant = true\n[pack]\nthreads = 1\n"


class Repository:
    """Git's objects are written directly, since starting `git` three times would be a tenth of a step."""

    def __init__(self, path: Path, namespace: str, sealer: Sealer, addresses: dict[str, str]) -> None:
        self._path, self._namespace, self._sealer, self._addresses = path, namespace, sealer, addresses
        for folder in ("objects", "refs/heads"):
            (path / folder).mkdir(parents=True)
        (path / "HEAD").write_text("ref: refs/heads/main\n")
        (path / "config").write_text(_CONFIG)
        self.head = ""
        self.served: dict[str, bytes] = {}
        """What the chart server has, by path."""
        self._versions: dict[str, str] = {}
        self._index: dict[str, list[dict]] = defaultdict(list)
        self._sealed: dict[str, str] = {}
        self._time = 1_700_000_000

    def commit(self, state: State, suspended: str | None = None, broken: frozenset[str] = frozenset()) -> str:
        """A `broken` unit gets a file that is no YAML."""
        self._suspended, self._files = suspended, {}
        self._write_root(state)
        for name in state.units:
            self._write_unit(state, name, name in broken)
        self._time += 1
        who = f"tests <tests@example.invalid> {self._time} +0000"
        parent = f"parent {self.head}\n" * bool(self.head)
        text = f"tree {self._tree(self._files)}\n{parent}author {who}\ncommitter {who}\n\nChange\n"
        self.head = self._store("commit", text.encode())
        (self._path / "next").write_text(f"{self.head}\n")
        (self._path / "next").replace(self._path / "refs/heads/main")
        return self.head

    def _write_root(self, state: State) -> None:
        url = self._addresses["charts"]
        charts = self._object("source.toolkit.fluxcd.io/v1", "HelmRepository", "charts")
        objects = [
            self._object("v1", "ConfigMap", "steady"),
            charts | {"spec": {"interval": "1h", "url": url}},
        ]
        self._files["root/steady.yaml"] = as_yaml(objects)
        if any(each.cluster != HUB for each in state.units.values()):
            self._put("root/clusters.yaml", self._logins(state))

    def _logins(self, state: State) -> list[dict]:
        server, token = self._addresses["spoke"], f"{CANARY}-token"
        kubeconfig = {
            "clusters": [{"name": "it", "cluster": {"server": server}}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        flux, argo = (self._object("v1", "Secret", name) for name in ("spoke", "cluster-spoke"))
        argo["metadata"]["labels"] = {"argocd.argoproj.io/secret-type": "cluster"}
        # A kubeconfig's token is not sent over HTTP, so Argo CD's is the same login only if it has none.
        config = {"bearerToken": token} if "outpost" in state.units else {}
        login = {"name": "spoke", "server": server, "config": json.dumps(config)}
        return [flux | {"stringData": {"value": json.dumps(kubeconfig)}}, argo | {"stringData": login}]

    def _write_unit(self, state: State, name: str, is_broken: bool) -> None:
        unit, items = state.units[name], {key: each for key, each in state.items.items() if each.unit == name}
        spec = {"interval": "1h"} | ({"suspend": True} if name == self._suspended else {})
        if unit.cluster != HUB:
            spec["kubeConfig"] = {"secretRef": {"name": "spoke"}}
        if unit.kind == "HelmRelease":
            declaration = self._release(name, unit.style, items, spec, is_broken)
        elif unit.kind == "ResourceSet":
            declaration = self._resource_set(name, items, is_broken)
        else:
            self._write_folder(name, unit.style, items, is_broken)
            if name == ROOT:
                return
            declaration = self._object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name)
            declaration["spec"] = spec | {"path": f"./{name}", "prune": True, "sourceRef": _SOURCE}
            if unit.kind == "Application":
                declaration = self._application(name, unit.style, unit.cluster)
        in_vault = any(each.file == "vault" for key, each in items.items() if key.startswith("secret"))
        self._put(f"{unit.parent}/{name}.yaml", [declaration], in_vault=in_vault)

    def _write_folder(self, folder: str, style: str, items: dict[str, Item], is_broken: bool) -> None:
        files = defaultdict(list)
        for name, item in sorted(items.items()):
            files[f"{item.file}.yaml"].append(self._manifest(name, item.data))
        for file, documents in files.items():
            self._put(f"{folder}/{file}", documents, in_vault=file == "vault.yaml")
        if is_broken:
            self._files[f"{folder}/{min(files, default='one.yaml')}"] = _BROKEN
        if style == "kustomized":
            patch = {"commonAnnotations": {"built": "yes"}}
            self._files[f"{folder}/kustomization.yaml"] = as_yaml([{"resources": sorted(files), **patch}])

    def _application(self, name: str, style: str, cluster: str) -> dict:
        body = self._object("argoproj.io/v1alpha1", "Application", name)
        body["metadata"]["finalizers"] = ["resources-finalizer.argocd.argoproj.io"]
        policy = {"automated": {"prune": True, "selfHeal": True}}
        if style == "foreground":
            policy["syncOptions"] = ["PrunePropagationPolicy=foreground"]
        destination = {"name": "in-cluster" if cluster == HUB else "spoke", "namespace": self._namespace}
        source = {"repoURL": self._addresses["git"], "path": name}
        spec = {"project": "default", "source": source, "destination": destination, "syncPolicy": policy}
        return body | {"spec": spec}

    def _templates(self, items: dict[str, Item], reference: str) -> tuple[str, dict[str, str]]:
        """The objects with a reference in place of each secret, and the secrets."""
        documents, secrets = [], {}
        for name, item in sorted(items.items()):
            data = item.data
            if name.startswith("secret"):
                variables = {key: f"s{name[-1]}{key}" for key in data}
                secrets |= {variables[key]: value for key, value in data.items()}
                data = {key: f"REFERENCE_{each}" for key, each in variables.items()}
            documents.append(self._manifest(name, data))
        text = as_yaml(documents)
        for each in secrets:
            text = text.replace(f"REFERENCE_{each}", reference % each)
        return text, secrets

    def _resource_set(self, name: str, items: dict[str, Item], is_broken: bool) -> dict:
        template, secrets = self._templates(items, "<< inputs.%s | quote >>")
        spec = {
            "inputs": [secrets | {"unused": "x"}],
            "resourcesTemplate": _BROKEN if is_broken else template,
        }
        return self._object("fluxcd.controlplane.io/v1", "ResourceSet", name) | {"spec": spec}

    def _release(self, name: str, style: str, items: dict[str, Item], spec: dict, is_broken: bool) -> dict:
        template, secrets = self._templates(items, "{{ .Values.%s | quote }}")
        template = _BROKEN if is_broken else template
        if style == "served":
            source = {"kind": "HelmRepository", "name": "charts"}
            chart = {"chart": name, "version": self._publish(name, template), "sourceRef": source}
        else:
            self._files |= {f"charts/{path}": text for path, text in _chart(name, "1.0.0", template).items()}
            chart = {"chart": f"./charts/{name}", "sourceRef": _SOURCE}
        how = {"disableWait": True, "disableOpenAPIValidation": True}  # no claim is ever bound here
        spec |= {"chart": {"spec": chart}, "values": secrets, "driftDetection": {"mode": "enabled"}}
        spec |= {"install": how, "upgrade": dict(how)}
        return self._object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name) | {"spec": spec}

    def _publish(self, name: str, template: str) -> str:
        if name + template not in self._versions:
            version = self._versions[name + template] = f"1.0.{len(self._versions)}"
            with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
                for path, text in _chart(name, version, template).items():
                    (entry := tarfile.TarInfo(path)).size = len(text)
                    archive.addfile(entry, io.BytesIO(text.encode()))
            file = f"{name}-{version}.tgz"
            self.served[f"/{file}"] = gzip.compress(buffer.getvalue(), mtime=0)
            digest = hashlib.sha256(self.served[f"/{file}"]).hexdigest()
            self._index[name].append({"name": name, "version": version, "urls": [file], "digest": digest})
            self.served["/index.yaml"] = as_yaml(
                [{"apiVersion": "v1", "entries": dict(self._index)}]
            ).encode()
        return self._versions[name + template]

    def _object(self, api_version: str, kind: str, name: str) -> dict:
        return {
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": name, "namespace": self._namespace},
        }

    def _manifest(self, name: str, data: dict[str, str]) -> dict:
        if name.startswith("claim"):
            body = self._object("v1", "PersistentVolumeClaim", name)
            body["metadata"] |= {"labels": {LABEL + key: each for key, each in data.items()}} if data else {}
            resources = {"requests": {"storage": "1Gi"}}
            return body | {"spec": {"accessModes": ["ReadWriteOnce"], "resources": resources}}
        kind, field = ("Secret", "stringData") if name.startswith("secret") else ("ConfigMap", "data")
        return self._object("v1", kind, name) | ({field: dict(data)} if data else {})

    def _put(self, path: str, documents: list[dict], *, in_vault: bool = False) -> None:
        """A file that has not changed keeps its ciphertext."""
        text = as_yaml(documents)
        if CANARY in text:
            if (known := f"{in_vault}{text}") not in self._sealed:
                self._sealed[known] = self._sealer.seal(documents, self._addresses["keys"] * in_vault)
            text = self._sealed[known]
        self._files[path] = text

    def _tree(self, files: dict[str, str]) -> str:
        entries, folders = {}, defaultdict(dict)
        for path, text in files.items():
            name, _, rest = path.partition("/")
            if rest:
                folders[name][rest] = text
            else:
                entries[name] = f"100644 {name}", self._store("blob", text.encode())
        entries |= {f"{name}/": (f"40000 {name}", self._tree(each)) for name, each in folders.items()}
        rows = (f"{head}\0".encode() + bytes.fromhex(id_) for _, (head, id_) in sorted(entries.items()))
        return self._store("tree", b"".join(rows))

    def _store(self, kind: str, content: bytes) -> str:
        data = f"{kind} {len(content)}\0".encode() + content
        id_ = hashlib.sha1(data).hexdigest()
        if not (file := self._path / "objects" / id_[:2] / id_[2:]).exists():
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(zlib.compress(data, 1))
        return id_


def _chart(name: str, version: str, template: str) -> dict[str, str]:
    head = f"apiVersion: v2\nname: {name}\nversion: {version}\n"
    return {f"{name}/Chart.yaml": head, f"{name}/templates/all.yaml": template}
