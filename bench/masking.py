"""What the run on decoys costs: each tree with its passwords encrypted, beside the same tree in clear."""

from bench.timing import Comparison, Series, in_turn
from bench.trees import flux_kustomization
from tests.support.command import keyhaul
from tests.support.helm import VALUES_ONLY, released
from tests.support.keys import AgeKey
from tests.support.kustomize import kustomization
from tests.support.manifests import config_map, workload
from tests.support.repository import Repository

UNITS = 30
TARGET = 2.0


def releases(name, password, seal):
    files = released(name, workload(name, env={"P": "{{ .Values.password }}"}), values={"password": password})
    return files | {f"root/{name}.yaml": seal(files[f"root/{name}.yaml"])}


def kustomizations(name, password, seal):
    return {
        f"root/{name}.yaml": flux_kustomization(name, f"./{name}", targetNamespace="default"),
        f"{name}/kustomization.yaml": kustomization(resources=["web.yaml", "settings.yaml"]),
        f"{name}/web.yaml": workload(name),
        f"{name}/settings.yaml": seal(config_map(name, password=password)),
    }


def two_commits(folder, unit, seal):
    repo = Repository(folder)
    for version in ("first", "second"):
        for number in range(UNITS):
            repo.write(unit(f"app-{number}", f"{version}-password-{number}", seal))
        repo.commit()
    return repo


def measure(folder, rounds):
    key = AgeKey.generate(folder / "cluster.agekey")
    seals = {"encrypted": lambda text: key.encrypt(text, "a.yaml", *VALUES_ONLY), "in clear": str}
    for unit in (releases, kustomizations):
        trees = {name: two_commits(folder / unit.__name__ / name, unit, seal) for name, seal in seals.items()}
        for command, *options, status in (("render", "--expand-charts", 0), ("diff", "--base=HEAD~", 1)):
            series = {name: Series(f"keyhaul {command}, {name}") for name in trees}
            for number in range(min(rounds, 3)):
                for name in in_turn(list(trees), number):
                    with series[name].timed():
                        common = trees[name].path, "--path=root", "--keys", key.file
                        printed = keyhaul(command, *common, *options, status=status).out
                    assert ("second-password-0" in printed) == (name == "in clear")
            yield Comparison(
                f"{command} of {UNITS} {unit.__name__} with a password each", *series.values(), TARGET
            )
