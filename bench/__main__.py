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
    rivals,
    scale,
    trees,
    units,
)
from bench.timing import COLUMNS, markdown
from compare.loopback import keep_to_loopback
from tests.support.tools import install_all, isolated_environment

BENCHMARKS = {
    "rivals": rivals.measure,
    "sync": cold_sync.measure,
    "helm": releases.measure,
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
    arguments = _arguments()
    chosen = _chosen(arguments)
    programs = install_all()
    if "rivals" in chosen and not arguments.confined:
        keep_to_loopback("bench")
    missed = False
    with (arguments.markdown or Path(os.devnull)).open("w", buffering=1) as table:
        print(markdown(*COLUMNS), "|---" * len(COLUMNS) + "|", sep="\n", file=table)
        for measure in chosen.values():
            for result in _isolated(measure, arguments.rounds, programs):
                print(result, flush=True)
                if result.row:
                    print(result.row, file=table)
                missed = missed or not result.is_met
    sys.exit(1 if missed else 0)


def _arguments():
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--size", type=float, default=1.0, help="scales rivals and sync: 0.1 is a tenth")
    parser.add_argument(
        "--rivals", type=Path, metavar="DIR", help="the folder of Flux's and Argo CD's programs"
    )
    parser.add_argument(
        "--interval", type=int, default=60, metavar="SECONDS", help="of keyhaul and Flux, while they are idle"
    )
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write the rows there too, as a table")
    parser.add_argument(
        "--checkout", nargs=2, metavar=("DIR", "PATH"), help="render this Flux repository instead"
    )
    parser.add_argument("--confined", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {unknown.pop()}")
    if "rivals" in arguments.names and not arguments.rivals:
        parser.error("give RIVALS=DIR")
    if arguments.rivals and (missing := [n for n in rivals.NEEDS if not (arguments.rivals / n).exists()]):
        parser.error(f"{arguments.rivals} has no {missing[0]}")
    if arguments.size < 0.1:
        parser.error("the smallest --size is 0.1")
    return arguments


def _chosen(arguments):
    known = BENCHMARKS | {"sync": partial(cold_sync.measure, size=arguments.size)}
    if arguments.checkout:
        checkout, path = arguments.checkout
        able = {"trees": trees.measure_checkout, "check": check.measure_checkout}
        known = {name: partial(measure, Path(checkout).resolve(), path) for name, measure in able.items()}
    elif arguments.rivals:
        known["rivals"] = partial(
            rivals.measure, arguments.rivals.resolve(), arguments.size, arguments.interval
        )
    else:
        del known["rivals"]
    return {name: known[name] for name in arguments.names if name in known} or known


def _isolated(measure, rounds, programs):
    with tempfile.TemporaryDirectory(prefix="keyhaul-bench-") as folder:
        environment = isolated_environment(Path(folder), programs)
        os.environ.clear()
        os.environ.update(environment)
        yield from measure(Path(folder), rounds)


if __name__ == "__main__":
    main()
