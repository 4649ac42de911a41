"""`access --key` on a history, beside one a tenth as long."""

import random

from bench.timing import Comparison, Series, in_turn
from tests.support.command import keyhaul
from tests.support.histories import Commits, Lock, Person, Secret

FILES = 100
COMMITS = 1000
TARGET = 12


def measure(folder, rounds, count=COMMITS):
    owner, leaver = Person(), Person()
    key = owner.saved(folder / "owner.agekey")
    runs = [
        (Series(f"{size:,} commits"), _history(size, owner, leaver).write(folder / str(size)))
        for size in (10 * count, count)
    ]
    for number in range(min(rounds, 3)):
        for series, repo in in_turn(runs, number):
            with series.timed():
                result = keyhaul(
                    "access", repo.path, "--key", leaver.key, "--keys", key, "-o", "json", status=1
                )
            assert [each["keyPath"] for each in result.json["exposed"]] == ["stringData.kept"] * FILES
            assert not result.json["unknown"]
    yield Comparison(f"What a leaver could read of {FILES} Secrets", runs[0][0], runs[1][0], TARGET)


def _history(size, owner, leaver):
    """Each commit gives one Secret a new password and data key, and changes a clear file."""
    chance, commits, files = random.Random(0), Commits(), {}
    for step in range(size):
        app = step % FILES
        values = {("stringData", "kept"): f"kept-by-{app}", ("data", "password"): chance.randbytes(12).hex()}
        lock = Lock.of([owner, leaver] if step < size // 2 else [owner])
        files[f"apps/{app}/secret.json"] = Secret(values, lock).text
        files[f"apps/{app}/values.yaml"] = f"image: app:{step}\n".encode() + b"setting: as it was\n" * 50
        commits.add(files)
    return commits
