import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from bench import (
    access,
    agent,
    check,
    clusters,
    cold_sync,
    decrypting,
    images,
    key_services,
    masking,
    page,
    rekey,
    releases,
    scale,
    trees,
    units,
)
from tests.support.tools import install_all, isolated_environment

BENCHMARKS = {
    "helm": releases.measure,
    "sync": cold_sync.measure,
    "keys": key_services.measure,
    "trees": trees.measure,
    "agent": agent.measure,
    "units": units.measure,
    "check": check.measure,
    "masking": masking.measure,
    "rekey": rekey.measure,
    "access": access.measure,
    "decrypt": decrypting.measure,
    "clusters": clusters.measure,
    "images": images.measure,
    "page": page.measure,
    "scale": scale.measure,
}


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--checkout", nargs=2, metavar=("DIR", "PATH"), help="render this Flux repository instead"
    )
    arguments = parser.parse_args()
    if arguments.checkout:
        checkout, path = arguments.checkout
        able = {"trees": trees.measure_checkout, "check": check.measure_checkout}
        arguments.names = [name for name in arguments.names if name in able] or list(able)
        for name, measure in able.items():
            BENCHMARKS[name] = partial(measure, Path(checkout).resolve(), path)
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {unknown.pop()}")
    programs = install_all()
    missed = False
    for name in arguments.names or BENCHMARKS:
        with tempfile.TemporaryDirectory(prefix="keyhaul-bench-") as folder:
            environment = isolated_environment(Path(folder), programs)
            os.environ.clear()
            os.environ.update(environment)
            for comparison in BENCHMARKS[name](Path(folder), arguments.rounds):
                print(comparison, flush=True)
                missed = missed or not comparison.is_met
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
