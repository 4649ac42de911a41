"""Checks the tests' recorded Applications against the real ApplicationSet controller.

python -m compare.application_sets RIVALS [--record]
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import yaml

from compare.argo import Argo
from compare.loopback import keep_to_loopback
from keyhaul.kube.sandbox import sandbox
from tests.support.application_sets import CASES, RECORDED, SURROUNDINGS, git_host, set_of, summary
from tests.support.cluster import Cluster
from tests.support.git_servers import https_server
from tests.support.repository import Repository
from tests.support.tools import install_all, isolated_environment

_ARGO = "/apis/argoproj.io/v1alpha1/namespaces/argocd"


def generated(rivals, folder):
    """For each case its Applications, or None if the controller reports an error."""
    repo = Repository(folder / "repo").write(SURROUNDINGS["files"])
    repo.git("init", "--quiet", "--initial-branch=main")
    repo.git("add", ".")
    repo.git("commit", "--quiet", "--message=files")
    with sandbox() as box, https_server(folder, folder, tls=False) as git, git_host() as host:
        cluster, url = Cluster(box), git.url("repo")
        argo = Argo(rivals, cluster, folder, "")
        objects = [
            yaml.safe_dump_all(SURROUNDINGS["objects"]),
            *(set_of(each, url, host.url) for each in CASES),
        ]
        cluster.kubectl("-n", "argocd", "apply", "-f", "-", stdin="".join(objects))
        with argo.following(url):
            errors = {name: argo._generate(f"{_ARGO}/applicationsets/{name}") for name in CASES}
        items = cluster.request("GET", f"{_ARGO}/applications")["items"]
    found = {}
    for name in CASES:
        own = [each for each in items if each["metadata"]["ownerReferences"][0]["name"] == name]
        found[name] = None if errors[name] else summary(name, own, url)
        if errors[name]:
            print(f"{name}: {errors[name][0][:300]}")
    return found


def main():
    parser = argparse.ArgumentParser(prog="python -m compare.application_sets")
    parser.add_argument("rivals", type=Path)
    parser.add_argument("--record", action="store_true", help=f"write what it generates to {RECORDED.name}")
    parser.add_argument("--confined", action="store_true", help=argparse.SUPPRESS)
    arguments, programs = parser.parse_args(), install_all()
    if not arguments.confined:
        keep_to_loopback("compare.application_sets")
    with tempfile.TemporaryDirectory(prefix="keyhaul-compare-") as folder:
        environment = isolated_environment(Path(folder), programs)
        os.environ.clear()
        os.environ.update(environment)
        found = generated(arguments.rivals.resolve(), Path(folder))
    if arguments.record:
        RECORDED.write_text(json.dumps(found, indent=1, sort_keys=True) + "\n")
    recorded = json.loads(RECORDED.read_text())
    wrong = [name for name in CASES if found[name] != recorded.get(name, "")]
    sys.exit(f"Argo CD generates these otherwise: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
