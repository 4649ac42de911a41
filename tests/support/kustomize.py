"""One tree in two forms: encrypted for keyhaul, and in clear for the real kustomize."""

from dataclasses import dataclass

import yaml

from keyhaul.yamlio.objects import load_yaml
from tests.support.repository import Repository
from tests.support.tools import call

CANARY = "canary-4d8e2b7a91"
CHART = {
    "Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    "values.yaml": "password: none\nuser: nobody\n",
    "templates/map.yaml": (
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\ndata:\n"
        "  url: {{ .Values.user }}:{{ .Values.password }}@{{ .Release.Namespace }}\n"
        "  kubernetes: {{ .Capabilities.KubeVersion.Version }}\n"
    ),
}


@dataclass(frozen=True)
class Hidden:
    """A file that is encrypted in the repository."""

    content: str | bytes
    options: tuple[str, ...] = ()


def kustomization(**fields) -> str:
    return yaml.safe_dump(fields)


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def write_encrypted(repo, key, files):
    def stored(name, content):
        return (
            key.encrypt(content.content, name, *content.options) if isinstance(content, Hidden) else content
        )

    return repo.write({name: stored(name, content) for name, content in files.items()})


def clear_twin(repo, key, files) -> Repository:
    """With the bytes that sops decrypts to, on which hash suffixes depend."""

    def clear(name):
        if not isinstance(files[name], Hidden):
            return files[name]
        return call("sops", "decrypt", repo.path / name, env={"SOPS_AGE_KEY_FILE": str(key.file)})

    return Repository(repo.path.with_name("clear")).write({name: clear(name) for name in files})


def kustomize_build(folder, *options, env=None):
    unrestricted = ("--load-restrictor=LoadRestrictionsNone", "--enable-helm")
    return load_yaml(call("kustomize", "build", *unrestricted, *options, folder, env=env))
