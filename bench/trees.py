"""Rendering a tree of Flux Kustomizations, beside `flux build kustomization --recursive`."""

import re

from bench.timing import Comparison, Profile, Series, in_turn
from tests.support.command import keyhaul
from tests.support.helm import BOOTSTRAP, release
from tests.support.kustomize import kustomization, under
from tests.support.manifests import config_map, manifest, workload
from tests.support.repository import Repository
from tests.support.tools import call

UNITS = 100


def flux_kustomization(name, path, **spec):
    spec = {"interval": "10m", "prune": True, "path": path, "sourceRef": BOOTSTRAP, **spec}
    where = {"namespace": "flux-system"}
    return manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, where, spec=spec)


def generated_tree(folder, units, with_release=True):
    """Each unit has a kustomization of a few objects, a target namespace and a variable."""
    repo = Repository(folder)
    for name in (f"app-{number}" for number in range(units)):
        objects = {"web.yaml": workload(name), "settings.yaml": config_map(name, host="${host}")}
        objects |= {"release.yaml": release(name)} if with_release else {}
        variables = {"substitute": {"host": f"{name}.example.com"}}
        declared = flux_kustomization(name, f"./apps/{name}", targetNamespace="default", postBuild=variables)
        repo.write(
            under(f"apps/{name}", objects | {"kustomization.yaml": kustomization(resources=list(objects))})
        )
        repo.write({f"cluster/{name}.yaml": declared})
    return repo


def measure(folder, rounds):
    repo = generated_tree(folder / "repo", UNITS)
    yield compare(
        f"Rendering {UNITS} generated Flux Kustomizations", folder, repo.path, "cluster", rounds, 1.0
    )
    yield Profile("The same", ["render", repo.path, "--path", "cluster", "--offline"], rounds)


def measure_checkout(checkout, path, folder, rounds):
    yield compare(f"Rendering {checkout.name}", folder, checkout, path, rounds, 1.0)
    yield Profile("The same", ["render", checkout, "--path", path, "--offline"], rounds)


def compare(title, folder, checkout, path, rounds, at_most):
    (root := folder / "root.yaml").write_text(flux_kustomization("flux-system", path))
    sources = "--local-sources=GitRepository/flux-system/flux-system=./"

    def with_keyhaul():
        return keyhaul("render", "--path", path, "--offline", cwd=checkout).raw

    def with_flux():
        options = ("--path", path, "--kustomization-file", root, "--dry-run", "--recursive", sources)
        return call("flux", "build", "kustomization", "flux-system", *options, cwd=checkout)

    series = {with_keyhaul: Series("keyhaul render"), with_flux: Series("flux build --recursive")}
    for number in range(rounds):
        counts = set()
        for render in in_turn(list(series), number):
            with series[render].timed():
                output = render()
            counts.add(len(re.findall(rb"(?m)^kind:", output)))
        assert len(counts) == 1, counts
    return Comparison(title, series[with_keyhaul], series[with_flux], at_most)
