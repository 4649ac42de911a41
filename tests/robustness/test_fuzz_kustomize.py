"""What is built in process is what the real kustomize prints, key for key and in the same order."""

import json
import random
import subprocess
from collections import Counter

import pytest

from keyhaul.build.kustomize.in_process import layers
from keyhaul.programs.staging import write_file
from keyhaul.yamlio.allowance import Allowance
from keyhaul.yamlio.doubt import DoubtError, Effort
from keyhaul.yamlio.objects import to_object
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect
from tests.robustness.fuzzing import SCALE, SEED, mutated
from tests.robustness.random_kustomizations import Tree

TOP = "/t/top"

pytestmark = pytest.mark.timeout(600 * max(SCALE, 1))


def in_process(files):
    with Effort(Allowance()) as effort:
        return layers.build(tuple(files.items()), TOP, effort)


def by_kustomize(files, root):
    for path, data in files.items():
        write_file(root / path[1:], data)
    done = subprocess.run(["kustomize", "build", f"{root}{TOP}"], capture_output=True, check=False)
    if done.returncode:
        return done.stderr.decode(errors="replace")
    return [to_object(tree) for tree in parse_yaml(done.stdout.decode(), kubectl_dialect)]


def share_built(trees, tmp_path):
    """Compares as JSON text, since Python takes 1, 1.0 and True for equal, and ignores the order of keys."""
    outcomes = Counter()
    for number, files in enumerate(trees):
        try:
            ours = in_process(files)
        except DoubtError as doubt:
            outcomes[str(doubt)] += 1
            continue
        outcomes["built"] += 1
        theirs = by_kustomize(files, root := tmp_path / str(number))
        assert json.dumps(ours, indent=1) == json.dumps(theirs, indent=1), (
            f"SEED={SEED} SCALE={SCALE:g} {root}"
        )
    print(f"{outcomes.total()} trees: {dict(outcomes.most_common())}")
    return outcomes["built"] / outcomes.total()


def random_tree(number):
    return Tree(random.Random(f"{SEED}/{number}")).files


def damaged_tree(number):
    chance = random.Random(f"{SEED}/damaged/{number}")
    files = Tree(chance).files
    path = chance.choice([each for each in files if not each.endswith("kustomization.yaml")])
    return files | {path: mutated(chance, files[path])}


def test_fuzz_random_kustomizations(tmp_path):
    assert share_built(map(random_tree, range(int(160 * SCALE))), tmp_path) > 0.33


def test_fuzz_damaged_kustomizations(tmp_path):
    assert share_built(map(damaged_tree, range(int(160 * SCALE))), tmp_path) > 0.05
