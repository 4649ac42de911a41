"""One tree: each commit through both tools, and then the migration guide on the rival's cluster."""

import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from compare.objects import MISSING, declared, differences, live
from compare.workloads import running_workloads
from tests.support.command import KEYHAUL
from tests.support.manifests import config_map, manifest
from tests.support.repository import Repository
from tests.support.tools import call


@dataclass
class Step:
    """A commit. A file whose name has `.enc.` is encrypted, and $TREE becomes the tree's namespace."""

    app: str | dict[str, str | bytes]
    unit: dict = field(default_factory=dict)
    edit: tuple[str, ...] = ()
    """Arguments of a kubectl that runs against both clusters first."""
    published: dict[str, str] | None = None
    """The files of a chart, which is pushed to $REGISTRY/$TREE first."""
    fails: bool = False
    listed: tuple[str, ...] = ()
    """How each difference begins that docs/moving.md lists."""
    adopted: tuple[str, ...] = ()
    """The same, for what the migration changes."""
    is_later: bool = False
    """It comes after the migration, so keyhaul syncs it to both clusters."""
    is_delegated: bool = False
    """The migration leaves releases to the running helm-controller."""
    is_real: bool = False
    """Its workloads become ready, and its Jobs complete."""


class Trial:
    def __init__(self, name, rival, own, url, registry, key):
        self.name, self.rival, self.own, self.url, self.key = name, rival, own, url, key
        self.registry = registry
        self.repo = Repository(rival.folder / name)
        self.is_delegated = False
        self.clusters = (rival.cluster, own)
        own.kubectl("apply", "-f", "-", stdin=manifest("v1", "Namespace", "argocd"))  # for its settings
        self.before = [set(live(each)) for each in self.clusters]

    def run(self, steps):
        findings, early = [], [each for each in steps if not each.is_later]
        self.is_delegated = early[-1].is_delegated
        self._commit(Step(""), canary=False)
        with ExitStack() as stack:
            if steps[0].is_real:
                stack.enter_context(running_workloads(self.clusters, self.name))
            with self.rival.following(self.url):
                for number, step in enumerate(early, 1):
                    findings += [f"commit {number}: {each}" for each in self._compare(step)]
            if self.is_delegated:
                stack.enter_context(self.rival.releasing())
            findings += [f"migration: {each}" for each in self._migrate(early[-1])]
            for number, step in enumerate(steps[len(early) :], len(early) + 1):
                findings += [f"commit {number}: {each}" for each in self._compare(step)]
        self.rival.clear()
        for cluster in self.clusters:  # nothing serves them, so they would refuse the next tree's objects
            cluster.kubectl(
                "delete", "validatingwebhookconfigurations,mutatingwebhookconfigurations", "--all"
            )
        return findings

    def _commit(self, step, *, canary=True):
        """The canary is there to be removed after the migration."""
        for file in [each for each in self.repo.path.glob("app/**/*") if each.is_file()]:
            file.unlink()
        app = step.app if isinstance(step.app, dict) else {"all.yaml": step.app}
        files = {
            "root/namespace.yaml": manifest("v1", "Namespace", self.name),
            "root/units.yaml": self.rival.units(self.url, self.name, step.unit),
            "canary/all.yaml": config_map("stays") + (config_map("canary") if canary else ""),
            **{f"app/{name}": text for name, text in app.items()},
        }
        for name, template in files.items():
            if isinstance(template, bytes):
                self.repo.write({name: template})
                continue
            text = template.replace("$TREE", self.name).replace("$REGISTRY", self.registry)
            options = ["--encrypted-regex=^(data|stringData|password)$"] if name.endswith(".yaml") else []
            secret = ".enc." in name
            self.repo.write(
                {name: self.key.encrypt(text, name.rpartition("/")[2], *options) if secret else text}
            )
        self.repo.commit()

    def _publish(self, files):
        with tempfile.TemporaryDirectory() as folder:
            call("helm", "package", Repository(Path(folder, "chart")).write(files).path, "-d", folder)
            (archive,) = Path(folder).glob("*.tgz")
            call("helm", "push", "--plain-http", archive, f"oci://{self.registry}/{self.name}")

    def _sync(self, cluster, *options):
        """What failed."""
        common = ["--path=root", "--prune", f"--name={self.name}", f"--keys={self.key.file}"]
        common.append("--manifest-generation")
        command = [*KEYHAUL, "sync", self.url, f"--kubeconfig={cluster.kubeconfig}", *common, *options]
        finished = subprocess.run(command, capture_output=True, text=True, timeout=600)
        return finished.stderr.splitlines()[-6:] if finished.returncode else []

    def _succeed(self, *options):
        """keyhaul on the rival's cluster. What failed."""
        if not self.is_delegated:
            return self._sync(self.rival.cluster, *options)
        failures = self._sync(self.rival.cluster, "--helm-releases=delegate", *options)
        return failures + self.rival.reconcile_releases()

    def _deployed(self, side):
        return {key: body for key, body in live(self.clusters[side]).items() if key not in self.before[side]}

    def _compare(self, step):
        for cluster in self.clusters if step.edit else ():
            cluster.kubectl("-n", self.name, *step.edit)
        if step.published:
            self._publish(step.published)
        self._commit(step, canary=not step.is_later)
        failed = self._succeed() if step.is_later else self.rival.reconcile(self.repo)
        failures = {self.rival.name: failed, "keyhaul": self._sync(self.own)}
        found = [
            f"{tool} {'failed: ' + ' / '.join(failed) if failed else 'did not fail'}"
            for tool, failed in failures.items()
            if bool(failed) != step.fails
        ]
        theirs, ours = (
            {key: declared(body) for key, body in self._deployed(side).items()} for side in (0, 1)
        )
        for path, their, our in differences(theirs, ours):
            found.append(f"{path}: {self.rival.name} has {their!s:.80}, keyhaul {our!s:.80}")
        return self._unlisted(found, step.listed)

    def _unlisted(self, found, expected, tolerated=()):
        listed, tolerated = (
            [each.replace("$TREE", self.name) for each in one] for one in (expected, tolerated)
        )
        unseen = [each for each in listed if not any(line.startswith(each) for line in found)]
        unlisted = [line for line in found if not line.startswith((*listed, *tolerated))]
        return unlisted + [f"listed, but not seen: {each}" for each in unseen]

    def _migrate(self, last):
        """The rival has stopped. Nothing may change but the marks, and a later removal must take effect."""
        before = self._deployed(0)
        if failed := self._succeed("--adopt", "--dry-run") or self._succeed("--adopt"):
            return [f"keyhaul failed: {' / '.join(failed)}"]
        if not self.is_delegated:
            self.rival.retire()
        self._commit(last, canary=False)
        found = self._succeed()
        if before.pop(f"ConfigMap/{self.name}/canary", MISSING) is MISSING:
            found.append("the rival did not deploy the canary")
        before, after = (
            {key: declared(body) | {"uid": body["metadata"]["uid"]} for key, body in each.items()}
            for each in (before, self._deployed(0))
        )
        found += [f"{path}: {old!s:.80} became {new!s:.80}" for path, old, new in differences(before, after)]
        return self._unlisted(found, last.adopted, last.listed)
