"""`keyhaul check` beside `keyhaul render`, on the same repository."""

import json
import subprocess

from bench.check_shapes import SHAPES, large_config_map
from bench.timing import Comparison, Series, in_turn
from bench.trees import UNITS, flux_kustomization, generated_tree
from tests.support.command import KEYHAUL, keyhaul
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.manifests import secret
from tests.support.repository import Repository

SECRETS = 50
TARGET = 1.5
GROWTH = 4


def measure(folder, rounds):
    key = AgeKey.generate(folder / "cluster.agekey")
    repo = generated_tree(folder / "repo", UNITS, with_release=False)
    rule = {"path_regex": r"\.sops\.yaml$", "encrypted_regex": SECRET_DATA[1], "age": key.recipient}
    repo.write({".sops.yaml": json.dumps({"creation_rules": [rule]})})
    repo.write({"cluster/secrets.yaml": flux_kustomization("secrets", "./secrets")})
    for name in (f"secret-{number}" for number in range(SECRETS)):
        encrypted = key.encrypt(secret(name, password=f"for {name}"), "file.yaml", *SECRET_DATA)
        repo.write({f"secrets/{name}.sops.yaml": encrypted})
    title = f"Checking {UNITS} generated Flux Kustomizations and {SECRETS} encrypted Secrets"
    keys = ("--keys", key.file)
    yield compare(f"{title}, with the key", repo.path, "cluster", rounds, keys, keys)
    yield compare(f"{title}, with no key", repo.path, "cluster", rounds, ("--no-keys",), keys)
    large = written(folder / "large", large_config_map(20000, key))
    title = "Checking a ConfigMap of 20,000 lines that holds a secret's text"
    yield compare(title, large, ".", rounds, keys, keys, target=3)
    for name, (shape, size) in SHAPES.items():
        sizes = (size * GROWTH, size)
        trees = {each: written(folder / f"{shape.__name__}-{each}", shape(each, key)) for each in sizes}
        yield growth(name, trees, rounds, keys)


def written(folder, files):
    return Repository(folder).write(files).path


def growth(name, trees, rounds, keys):
    """A check that is linear, and takes some time to start, stays below GROWTH."""
    series = {size: Series(f"keyhaul check, {size}") for size in trees}
    for number in range(rounds):
        for size in in_turn(list(trees), number):
            command = [*KEYHAUL, "check", trees[size], "--path", ".", "--offline", *keys]
            with series[size].timed():
                out = subprocess.run(command, capture_output=True, timeout=300).stdout
            assert out.splitlines()[-1].startswith((b"Passed", b"Failed"))
    return Comparison(f"Checking {GROWTH} times the size: {name}", *series.values(), GROWTH * 1.2)


def measure_checkout(checkout, path, folder, rounds):
    yield compare(f"Checking {checkout.name}", checkout, path, rounds, ("--no-keys",), (), status=None)


def compare(title, checkout, path, rounds, check_keys, render_keys, status=0, target=TARGET):
    """`status` is None where a repository may have findings of its own."""
    common = (checkout, "--path", path, "--offline")
    if status is None:
        status = 0 if passes(*common, *check_keys) else 1

    def check():
        assert keyhaul("check", *common, *check_keys, status=status).out.splitlines()[-1].count("error") == 1

    def render():
        assert keyhaul("render", *common, *render_keys).raw

    series = {check: Series("keyhaul check"), render: Series("keyhaul render")}
    for number in range(rounds):
        for command in in_turn(list(series), number):
            with series[command].timed():
                command()
    return Comparison(title, series[check], series[render], target)


def passes(*arguments):
    return subprocess.run([*KEYHAUL, "check", *arguments], capture_output=True, timeout=300).returncode == 0
