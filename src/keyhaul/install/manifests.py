"""The agent's objects, from the bundled chart.

They are plain objects and no Helm release, so the agent can take them over from Git as they are. The
Deployment carries a record of the installation, from which the next one starts.
"""

import os
from pathlib import Path

import msgspec

from keyhaul.errors import InputError, StateError
from keyhaul.install.request import Request
from keyhaul.model import Object, dig
from keyhaul.programs.process import run
from keyhaul.yamlio.objects import dump_values, load_yaml

RECORD = "keyhaul.dev/installation"
MANAGED_BY = "app.kubernetes.io/managed-by"
_SECONDS = 120
# Without these the agent could not sync the commit that brings them back.
_VITAL = {
    "Namespace",
    "ServiceAccount",
    "Deployment",
    "Role",
    "RoleBinding",
    "ClusterRole",
    "ClusterRoleBinding",
}


class Address(msgspec.Struct, array_like=True, frozen=True):
    api_version: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, body: Object) -> "Address":
        metadata = body["metadata"]
        return cls(body["apiVersion"], body["kind"], metadata.get("namespace", ""), metadata["name"])

    def __str__(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))


class Record(msgspec.Struct):
    values: Object = {}
    objects: list[Address] = []


def record_of(deployment: Object | None) -> Record | None:
    if not (text := dig(deployment, "metadata", "annotations", RECORD)):
        return None
    try:
        return msgspec.json.decode(text, type=Record)
    except msgspec.DecodeError:
        raise StateError(
            f"the annotation {RECORD} of the agent's Deployment is damaged",
            hint="set it to {} with kubectl annotate, and give every option",
        ) from None


def chart_folder() -> Path:
    bundled = Path(__file__).with_name("chart")
    return bundled if bundled.is_dir() else Path(__file__).parents[3] / "deploy/chart"  # in a checkout


def manifests(request: Request, values: Object) -> list[Object]:
    """The Namespace comes first, and the Deployment last."""
    made = sorted(_template(request, values), key=lambda body: body["kind"] == "Deployment")
    deployment = made[-1]
    request.check_arguments(deployment["spec"]["template"]["spec"]["containers"][0]["args"][1:])
    for body in (*made, deployment["spec"]["template"]):
        body["metadata"].setdefault("labels", {})[MANAGED_BY] = "keyhaul"
    # A repository may need no key. One that is added later reaches the running pods.
    for volume in deployment["spec"]["template"]["spec"]["volumes"]:
        if dig(volume, "secret", "secretName") == request.key_secret:
            volume["secret"]["optional"] = True

    # The image is given each time. A commit may change it, and should find it in one place only.
    image = {
        key: value for key, value in values["image"].items() if key not in ("repository", "tag", "digest")
    }
    record = Record(values | {"image": image}, [Address.of(body) for body in made])
    _annotate(deployment, RECORD, msgspec.json.encode(record, order="sorted").decode())

    made.insert(0, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": request.namespace}})
    host_keys = Address("v1", "ConfigMap", request.namespace, request.release)
    for body in made:
        if body["kind"] in _VITAL or Address.of(body) == host_keys:
            _annotate(body, "keyhaul.dev/prune", "disabled")
    return made


def _annotate(body: Object, name: str, value: str) -> None:
    body["metadata"].setdefault("annotations", {})[name] = value


def _template(request: Request, values: Object) -> list[Object]:
    """Nothing here is secret, so unlike a sync's helm it needs no memory-backed folder."""
    try:
        given = dump_values(values).encode()
    except UnicodeError:
        raise InputError("an option is not UTF-8 text") from None
    env: dict[str, str | None] = {name: None for name in os.environ if name.startswith("HELM_")}
    chart = [request.release, str(chart_folder()), f"--namespace={request.namespace}", "--values=-"]
    finished = run(
        ["helm", "template", *chart], seconds=_SECONDS, stdin=given, env=env | {"KUBECONFIG": os.devnull}
    )
    if finished.status != 0:
        raise InputError(
            "the chart refuses these values",
            details=[line.removeprefix("Error: ") for line in finished.complaint if "--debug" not in line],
            hint=f"{chart_folder() / 'values.yaml'} explains each value",
        )
    return [body for body in load_yaml(finished.stdout) if body]
