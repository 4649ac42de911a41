import argparse
import os
import sys
import tempfile
from pathlib import Path

from compare import flux
from compare.trees import TREES
from compare.trial import Trial
from keyhaul.kube.sandbox import sandbox
from tests.support.cluster import Cluster
from tests.support.git_servers import https_server
from tests.support.keys import AgeKey
from tests.support.tools import install_all, isolated_environment


def main():
    parser = argparse.ArgumentParser(prog="make compare RIVALS=DIR ARGS=")
    parser.add_argument("--rivals", type=Path, required=True)
    parser.add_argument("--confined", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("names", nargs="*", metavar="TREE", help=f"any of: {', '.join(TREES)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(TREES):
        parser.error(f"no tree is named {unknown.pop()}")
    if missing := [name for name in (*flux.PROGRAMS, "crds") if not (arguments.rivals / name).exists()]:
        parser.error(f"{arguments.rivals} has no {missing[0]}")
    programs = install_all()
    if not arguments.confined:
        _keep_to_loopback()
    rivals, names, failed = arguments.rivals.resolve(), arguments.names or list(TREES), 0
    with tempfile.TemporaryDirectory(prefix="keyhaul-compare-") as temporary:
        folder = Path(temporary)
        environment = isolated_environment(folder, programs)
        os.environ.clear()
        os.environ.update(environment)
        key = AgeKey.generate(folder / "age.agekey")
        with sandbox() as theirs, sandbox() as ours, https_server(folder, folder, tls=False) as git:
            rival, own = flux.Flux(rivals, Cluster(theirs), folder, key.file), Cluster(ours)
            for name in names:
                findings = Trial(name, rival, own, git.url(name), key).run(TREES[name])
                print(f"{name}: {'DIFFERS' if findings else 'equal'}", *findings, sep="\n  ", flush=True)
                failed += bool(findings)
    print(f"Flux: {len(names) - failed} of {len(names)} trees have no unlisted difference")
    sys.exit(1 if failed else 0)


def _keep_to_loopback():
    """Starts again in a network namespace of its own, since the rivals call out by default."""
    again = [sys.executable, "-m", "compare", "--confined", *sys.argv[1:]]
    script = 'ip link set lo up && exec "$@"'
    os.execvp("unshare", ["unshare", "--net", "--map-root-user", "sh", "-c", script, "sh", *again])


if __name__ == "__main__":
    main()
