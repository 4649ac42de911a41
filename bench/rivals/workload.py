"""The repository that all three follow. Argo CD's twin of it has Applications, and its Secrets in clear."""

import base64
import json
from dataclasses import dataclass

from bench.fixtures import sealed
from tests.support.argo import application
from tests.support.flux import kustomization as flux_kustomization
from tests.support.helm import release
from tests.support.kustomize import kustomization, under
from tests.support.manifests import config_map, namespace, secret
from tests.support.repository import Repository

NAMESPACE = "apps"
UNITS, SECRETS_EACH, RELEASES = 100, 10, 20
_CHART = {
    "Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    "values.yaml": "colour: red\n",
    "templates/all.yaml": config_map("{{ .Release.Name }}", colour="{{ .Values.colour }}")
    + "---\napiVersion: v1\nkind: ServiceAccount\nmetadata: {name: '{{ .Release.Name }}'}\n",
}


@dataclass(frozen=True)
class Push:
    before: str
    after: str
    file: str


class Workload:
    def __init__(self, path, url, size, recipient=None):
        """With no `recipient`, its Secrets are in clear."""
        self.url, self._recipient = url, recipient
        self.units = [f"app-{number}" for number in range(round(UNITS * size))]
        self.releases = [f"release-{number}" for number in range(round(RELEASES * size))]
        self.passwords = {
            f"{unit}-{at}": f"first-of-{unit}-{at}" for unit in self.units for at in range(SECRETS_EACH)
        }
        self._repo = Repository(path).write(under("chart", _CHART) | self._secrets(self.passwords))
        for unit in self.units:
            listing = kustomization(resources=[f"{at}.yaml" for at in range(SECRETS_EACH)])
            self._repo.write({f"apps/{unit}/kustomization.yaml": listing})
        self.revision = self._repo.commit()

    def declare_for_flux(self, interval):
        """The Kustomizations go into cluster/, and the HelmReleases with them."""
        decryption = {"provider": "sops", "secretRef": {"name": "sops"}}
        files = {"namespace.yaml": namespace(NAMESPACE)}
        for unit in self.units:
            spec = {"interval": interval, "decryption": decryption}
            files[f"{unit}.yaml"] = flux_kustomization(unit, f"./apps/{unit}", **spec)
        for name in self.releases:
            spec = {"interval": interval, "values": {"colour": name}}
            files[f"{name}.yaml"] = release(name, {"namespace": NAMESPACE}, **spec)
        self.revision = self._repo.write(under("cluster", files)).commit()

    def applications(self, *options):
        """The annotation spares the Applications that a commit leaves alone, and the option their objects."""
        metadata = {"annotations": {"argocd.argoproj.io/manifest-generate-paths": "."}}
        automated = {"prune": True, "selfHeal": True}
        policy = {"automated": automated, "syncOptions": ["ApplyOutOfSyncOnly=true", *options]}
        spec = {
            "destination": {"server": "https://kubernetes.default.svc", "namespace": NAMESPACE},
            "syncPolicy": policy,
        }
        sources = {unit: {"path": f"apps/{unit}"} for unit in self.units}
        sources |= {name: {"path": "chart", "helm": {"values": f"colour: {name}"}} for name in self.releases}
        return namespace(NAMESPACE) + "".join(
            application(name, {"repoURL": self.url, "targetRevision": "main", **source}, metadata, **spec)
            for name, source in sources.items()
        )

    def change(self, name, password):
        self.passwords[name] = password
        [file] = files = self._secrets({name: password})
        before, self.revision = self.revision, self._repo.write(files).commit()
        return Push(before, self.revision, file)

    def as_github_tells(self, push):
        return json.dumps(
            {
                "ref": "refs/heads/main",
                "before": push.before,
                "after": push.after,
                "commits": [{"id": push.after, "added": [], "removed": [], "modified": [push.file]}],
                "repository": {"html_url": self.url, "default_branch": "main"},
            }
        ).encode()

    def check(self, cluster):
        """Every Secret has its value, and every release its objects."""
        secrets, maps = (
            {
                each["metadata"]["name"]: each
                for each in cluster.request("GET", cluster.path(plural, namespace=NAMESPACE))["items"]
            }
            for plural in ("secrets", "configmaps")
        )
        assert {name: password_of(secrets[name]) for name in self.passwords} == self.passwords
        assert [maps[name]["data"]["colour"] for name in self.releases] == self.releases

    def _secrets(self, passwords):
        files = {
            "apps/{}/{}.yaml".format(*name.rsplit("-", 1)): secret(
                name, {"namespace": NAMESPACE}, user=f"user-of-{name}", password=password
            )
            for name, password in passwords.items()
        }
        return sealed(files, self._recipient) if self._recipient else files


def password_of(body):
    return base64.b64decode(body["data"]["password"]).decode()
