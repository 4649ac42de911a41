import argparse
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from compare.argo import Argo
from compare.flux import Flux
from compare.given import given_trees
from compare.loopback import keep_to_loopback
from compare.trees import FOR_ARGO, FOR_FLUX
from compare.trial import Trial
from keyhaul.kube.sandbox import sandbox
from keyhaul.programs.catalog import find
from keyhaul.programs.process import serving
from tests.support.cluster import Cluster
from tests.support.git_servers import https_server
from tests.support.helm import registry
from tests.support.keys import AgeKey
from tests.support.tools import install_all, isolated_environment

RIVALS = {"flux": (Flux, FOR_FLUX), "argo": (Argo, FOR_ARGO)}


def main():
    parser = argparse.ArgumentParser(prog="make compare RIVALS=DIR ARGS=")
    parser.add_argument("--rivals", type=Path, required=True)
    parser.add_argument("--confined", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--only", choices=RIVALS)
    parser.add_argument("names", nargs="*", metavar="TREE", help="as in compare/trees.py, or in DIR/trees")
    arguments = parser.parse_args()
    chosen = [
        (kind, trees | given_trees(name, arguments.rivals))
        for name, (kind, trees) in RIVALS.items()
        if arguments.only in (None, name)
    ]
    if unknown := set(arguments.names).difference(*(trees for _, trees in chosen)):
        parser.error(f"no tree is named {unknown.pop()}")
    if missing := [
        name for kind, _ in chosen for name in kind.needs if not (arguments.rivals / name).exists()
    ]:
        parser.error(f"{arguments.rivals} has no {missing[0]}")
    programs = install_all()
    if not arguments.confined:
        keep_to_loopback("compare")
    failed = 0
    for kind, trees in chosen:
        with tempfile.TemporaryDirectory(prefix="keyhaul-compare-") as folder:
            environment = isolated_environment(Path(folder), programs)
            os.environ.clear()
            os.environ.update(environment)
            named = {name: trees[name] for name in arguments.names or trees if name in trees}
            failed += _compare(kind, named, arguments.rivals.resolve(), Path(folder))
    sys.exit(1 if failed else 0)


def _compare(kind, trees, rivals, folder):
    """Returns how many trees differ."""
    key, failed = AgeKey.generate(folder / "age.agekey"), 0
    with (
        _cluster() as theirs,
        _cluster() as ours,
        https_server(folder, folder, tls=False) as git,
        registry(folder) as host,
    ):
        rival = kind(rivals, theirs, folder, key.file)
        for name, steps in trees.items():
            findings = Trial(name, rival, ours, git.url(name), host, key).run(steps)
            print(f"{name}: {'DIFFERS' if findings else 'equal'}", *findings, sep="\n  ", flush=True)
            failed += bool(findings)
    print(f"{kind.name}: {len(trees) - failed} of {len(trees)} trees have no unlisted difference")
    return failed


@contextmanager
def _cluster():
    """With the garbage collector, since Argo CD deletes in the foreground."""
    with sandbox() as box:
        options = (f"--kubeconfig={box.kubeconfig}", "--secure-port=0", "--leader-elect=false")
        command = [find("kube-controller-manager"), *options, "--controllers=garbagecollector"]
        with serving(command, box.folder / "kube-controller-manager.log"):
            yield Cluster(box)


if __name__ == "__main__":
    main()
