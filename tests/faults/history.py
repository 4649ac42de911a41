"""The commits that trials move between, and what the cluster must hold after each."""

import secrets
from base64 import b64decode, b64encode
from dataclasses import dataclass, field

from tests.support.aws import SECRET_KEY, STATIC
from tests.support.helm import VALUES_ONLY, from_repository, release, source
from tests.support.keys import SECRET_DATA
from tests.support.kustomize import under
from tests.support.manifests import config_map, secret, workload
from tests.support.repository import Repository
from tests.support.stand_in import Answer, StandIn
from tests.support.tools import call
from tests.support.trees import kustomization

CANARY = "canary-5d1c9be07a43f268"
_ARN = "arn:aws:kms:eu-west-1:123456789012:key/faults"
_CHART = {
    "Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    "templates/all.yaml": secret("app", value="{{ .Values.password }}")
    + config_map("app-{{ .Values.step }}", value="{{ .Values.step }}")
    + "{{- if .Values.stuck }}\n"
    + workload("stuck")
    + "{{- end }}\n",
}

APPLIED = ("age", "kms", "built", "moving", "left-2", "right-2", "root-2")
PRUNED = ("left-1", "right-1", "root-1")
"""On the way from the first commit to the second."""


def leaked(data: bytes) -> bool:
    """In clear, or in base64 at any alignment."""
    words = [each.encode() for each in (CANARY, SECRET_KEY)]
    encoded = [b64encode(word[start:])[:16] for word in words for start in range(3)]
    return any(each in data for each in words + encoded)


class Kms(StandIn):
    """Encrypt and Decrypt only. moto would take longer to start than several trials do."""

    def __init__(self):
        super().__init__()
        self.env = STATIC | {"AWS_ENDPOINT_URL": self.url}
        self._keys = {}

    def answer(self, request):
        if plaintext := request.json.get("Plaintext"):
            self._keys[blob := secrets.token_bytes()] = plaintext
            return Answer({"KeyId": _ARN, "CiphertextBlob": b64encode(blob).decode()})
        return Answer({"KeyId": _ARN, "Plaintext": self._keys[b64decode(request.json["CiphertextBlob"])]})


@dataclass
class Commit:
    id: str
    objects: dict[str, str]
    """The value of each by its name. No Secret has the name of a ConfigMap."""
    in_release: dict[str, str] = field(default_factory=dict)


class History:
    """Each step changes every value, moves `moving` to the other unit, and replaces the NAME-STEP objects."""

    def __init__(self, folder, age_key, kms, web):
        self._age_key, self._kms, self._web = age_key, kms, web
        chart = Repository(folder / "chart").write(_CHART)
        call("helm", "package", chart.path, "--destination", web.files.path)
        call("helm", "repo", "index", web.files.path)
        self.repo = Repository(folder / "repo")
        self.commits = {}
        """By step, and whether it has the release."""
        self.stuck = {}
        """By step. helm waits for a Deployment, which never becomes ready."""
        self.slow = {}
        """By step and unit. That unit cannot start until the ServiceAccount `gate` exists."""
        for step in (1, 2, 3):
            self._commit(step)

    def publish(self, commit: Commit):
        ref = self.repo.path / ".git/refs/heads/main"
        ref.with_name("next").write_text(commit.id + "\n")
        ref.with_name("next").replace(ref)

    def _commit(self, step):
        hidden, shown = f"{CANARY}-{step}", f"step {step}"

        def for_age(text, options=SECRET_DATA):
            return self._age_key.encrypt(text, "file.yaml", *options)

        for_kms = ("sops", "encrypt", "--kms", _ARN, "--filename-override", "file.yaml", *SECRET_DATA)
        kms = call(
            *for_kms, stdin=secret("kms", value=hidden).encode(), env=self._kms.env, cwd=self.repo.path
        )
        plain = {unit: config_map(f"{unit}-{step}", value=shown) for unit in ("root", "left", "right")}
        plain["left" if step % 2 else "right"] += config_map("moving", value=shown)
        root = {
            "all.yaml": plain["root"] + config_map("steady", value="same"),
            "units.yaml": kustomization("left") + kustomization("right"),
            "age.yaml": for_age(secret("age", value=hidden)),
        }
        left = {
            "all.yaml": plain["left"],
            "kustomization.yaml": "resources: [all.yaml]\ngeneratorOptions: {disableNameSuffixHash: true}\n"
            "secretGenerator: [{name: built, envs: [built.env]}]\n",
            "built.env": self._age_key.encrypt(f"value={hidden}\n", "built.env"),
        }
        right = {"all.yaml": plain["right"], "kms.yaml": kms}
        self.repo.write(under("root", root) | under("left", left) | under("right", right))
        objects = dict.fromkeys(("age", "kms", "built"), hidden) | {"moving": shown, "steady": "same"}
        objects |= {f"{unit}-{step}": shown for unit in plain}
        self.commits[step, False] = Commit(self.repo.commit(), objects)

        def with_release(*, stuck):
            how = {"disableWait": not stuck, "disableOpenAPIValidation": True}
            app = release(
                chart=from_repository("1.0.0"),
                install=how,
                upgrade=how,
                uninstall={"disableWait": True},
                values={"password": hidden, "step": f"v{step}", "stuck": stuck},
            )
            helm = {
                "root/charts.yaml": source("HelmRepository", self._web.url),
                "root/app.yaml": for_age(app, VALUES_ONLY),
            }
            in_release = {"app": hidden, f"app-v{step}": f"v{step}"}
            commit = Commit(self.repo.write(helm).commit(), objects, in_release)
            self.repo.remove(*helm)
            return commit

        self.commits[step, True] = with_release(stuck=False)
        if step < 3:
            self.stuck[step] = with_release(stuck=True)
        if step > 1:
            self._commit_slow(step, objects)

    def _commit_slow(self, step, objects):
        check = {"apiVersion": "v1", "kind": "ServiceAccount", "name": "gate"}
        for slow, fast in (("left", "right"), ("right", "left")):
            units = kustomization("gate", healthChecks=[check]) + kustomization(slow, after=["gate"])
            gate = config_map("gate", value="same")
            self.repo.write({"root/units.yaml": units + kustomization(fast), "gate/all.yaml": gate})
            self.slow[step, slow] = Commit(self.repo.commit(), objects | {"gate": "same"})
        self.repo.remove("gate/all.yaml")
