"""Checks the image updates that the tests expect against Flux's real image-automation-controller.

    python -m compare.image_updates DIR

DIR holds image-automation-controller, and in crds/flux/ the CRDs of GitRepository and the three image kinds.
No registry is scanned: each ImagePolicy's status is set here.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import yaml

from compare.loopback import keep_to_loopback
from keyhaul.kube.sandbox import sandbox
from keyhaul.programs.process import serving
from tests.support.cluster import Cluster, eventually
from tests.support.flux_images import AFTER, API, BEFORE, LATEST, MESSAGE, compared_objects
from tests.support.git_servers import https_server
from tests.support.repository import Repository
from tests.support.tenants import git_source
from tests.support.tools import call, install_all, isolated_environment

_OBJECTS = f"/apis/{API}/namespaces/flux-system"


def main():
    parser = argparse.ArgumentParser(prog="python -m compare.image_updates")
    parser.add_argument("rivals", type=Path, metavar="DIR")
    parser.add_argument("--confined", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    programs = install_all()
    if not arguments.confined:
        keep_to_loopback("compare.image_updates")
    with tempfile.TemporaryDirectory(prefix="keyhaul-compare-") as name:
        environment = isolated_environment(folder := Path(name), programs)
        os.environ.clear()
        os.environ.update(environment)
        repo = Repository(folder / "work").write(BEFORE)
        repo.commit()
        call("git", "clone", "--quiet", "--bare", repo.path, bare := folder / "served/fleet.git")
        call("git", "config", "http.receivepack", "true", cwd=bare)
        with https_server(bare.parent, folder, tls=False) as server, sandbox() as box:
            _run_flux(arguments.rivals, Cluster(box), server.url(bare.name), folder)
        differences = list(_differences(bare))
    print("\n".join(differences) or f"Flux gives the same {len(AFTER)} files and the same message")
    sys.exit(bool(differences))


def _run_flux(rivals, cluster, url, folder):
    cluster.kubectl("apply", "--server-side", "-f", rivals / "crds/flux")
    for name in cluster.names("customresourcedefinitions"):
        cluster.await_crd(name)
    cluster.kubectl("create", "namespace", "flux-system")
    objects = git_source("flux-system", url, "flux-system", interval="1h") + compared_objects()
    cluster.kubectl("-n", "flux-system", "apply", "-f", "-", stdin=objects)
    for name, (image, tag, digest) in LATEST.items():
        latest = {"name": image, "tag": tag} | ({"digest": digest} if digest else {})
        cluster.request("PATCH", f"{_OBJECTS}/imagepolicies/{name}/status", {"status": {"latestRef": latest}})
    environment = ["env", f"KUBECONFIG={cluster.kubeconfig}", "RUNTIME_NAMESPACE=flux-system"]
    command = [*environment, rivals / "image-automation-controller", "--metrics-addr=0", "--health-addr=0"]

    def outcome():
        status = cluster.request("GET", f"{_OBJECTS}/imageupdateautomations/all")["status"]
        ready = (each for each in status.get("conditions", []) if each["type"] == "Ready")
        return next((each for each in ready if each["status"] != "Unknown"), None)

    with serving(command, folder / "controller.log"):
        if (ready := eventually(outcome))["status"] != "True":
            sys.exit(ready["message"])


def _differences(bare):
    """In meaning, since Flux writes each file anew."""
    for path, expected in AFTER.items():
        found = call("git", "cat-file", "blob", f"main:{path}", cwd=bare).decode()
        if list(yaml.safe_load_all(found)) != list(yaml.safe_load_all(expected)):
            yield f"Flux has another {path}:\n{found}"
    message = call("git", "log", "-1", "--format=%B", "main", cwd=bare).decode()
    if message.strip() != MESSAGE.strip():
        yield f"Flux has another message:\n{message}"


if __name__ == "__main__":
    main()
