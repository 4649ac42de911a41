"""A small chart, the Flux objects that name it, and real servers that hold it."""

import json
import socket
from contextlib import contextmanager, suppress

from keyhaul.programs.catalog import find
from keyhaul.programs.process import serving
from tests.support.cluster import eventually
from tests.support.manifests import config_map, manifest, workload
from tests.support.repository import Repository
from tests.support.tools import call

VALUES_ONLY = ("--encrypted-regex", "^password$")
BOOTSTRAP = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
_TEMPLATE = """\
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
stringData:
  password: {{ .Values.password | quote }}
  values: {{ toJson .Values | quote }}
  {{- $old := lookup "v1" "Secret" .Release.Namespace .Release.Name }}
  generated: {{ if $old }}{{ $old.data.generated | b64dec | quote }}{{ else }}{{ randAlpha 12 }}{{ end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  version: {{ .Chart.Version | quote }}
  colour: {{ .Values.colour }}
{{- if .Values.stuck }}
"""


def chart_files(version="1.0.0"):
    """With `stuck: true` it has a Deployment, which never becomes ready here."""
    return {
        "Chart.yaml": f"apiVersion: v2\nname: app\nversion: {version}\n",
        "values.yaml": "password: none\ncolour: red\n",
        "templates/all.yaml": _TEMPLATE + workload("stuck") + "{{- end }}\n",
    }


def release(name="app", metadata=None, api="v2", **spec):
    if "chartRef" not in spec:
        spec.setdefault("chart", {"spec": {"chart": "./chart", "sourceRef": BOOTSTRAP}})
    return manifest(
        f"helm.toolkit.fluxcd.io/{api}", "HelmRelease", name, metadata, spec={"interval": "10m", **spec}
    )


def source(kind, url, name="charts", **spec):
    return manifest("source.toolkit.fluxcd.io/v1", kind, name, spec={"interval": "10m", "url": url, **spec})


def from_repository(version="", **spec):
    return {
        "spec": {
            "chart": "app",
            "version": version,
            "sourceRef": {"kind": "HelmRepository", "name": "charts"},
            **spec,
        }
    }


def package(folder, version, extra=None):
    chart = Repository(folder / f"app-{version}").write(chart_files(version) | (extra or {}))
    call("helm", "package", chart.path, "--destination", folder)
    return folder / f"app-{version}.tgz"


def helm(cluster, *arguments, **options):
    return call(
        "helm", "--kubeconfig", cluster.box.kubeconfig, "-n", cluster.name, *arguments, **options
    ).decode()


def history(cluster, name="app"):
    return [each["status"] for each in json.loads(helm(cluster, "history", name, "-o", "json"))]


def installed(cluster):
    return sorted(helm(cluster, "list", "--short").split())


@contextmanager
def registry(folder):
    """Yields the host and port of `crane registry serve`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with serving(
        [find("crane"), "registry", "serve", f"--address=127.0.0.1:{port}"], folder / "registry.log"
    ):
        eventually(is_listening)
        yield f"127.0.0.1:{port}"


NO_WAIT = {"disableWait": True}  # no pod ever starts here, and no claim is bound


def chart_of(name, *objects):
    return {
        f"charts/{name}/Chart.yaml": f"apiVersion: v2\nname: {name}\nversion: 1.0.0\n",
        f"charts/{name}/templates/all.yaml": config_map(name) + "".join(objects),
    }


def released(name, *objects, metadata=None, **spec):
    """The files of a release in root/, whose chart has these objects and a ConfigMap of its name."""
    spec = {"install": NO_WAIT, "upgrade": NO_WAIT, **spec}
    chart = {"spec": {"chart": f"./charts/{name}", "sourceRef": BOOTSTRAP}}
    return chart_of(name, *objects) | {f"root/{name}.yaml": release(name, metadata, chart=chart, **spec)}


def operated(repo, name, *objects):
    """The same in helm-operator's form. Its chart is in the synced repository, which must be a commit."""
    spec = {"releaseName": name, "chart": {"git": repo.url, "ref": "main", "path": f"charts/{name}"}}
    declared = manifest("helm.fluxcd.io/v1", "HelmRelease", name, spec=spec)
    return chart_of(name, *objects) | {f"root/{name}.yaml": declared}
