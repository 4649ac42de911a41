"""Input past a limit is refused by a keyhaul that has less memory than the input would need."""

import base64
import gzip
import json
import os
import subprocess
import zlib
from pathlib import Path

import pytest

from keyhaul import limits
from tests.support import argo, flux, helm
from tests.support.cluster import Cluster
from tests.support.command import KEYHAUL
from tests.support.kustomize import under
from tests.support.manifests import config_map, manifest
from tests.support.pgp import gnupg_home
from tests.support.repository import Repository

MEMORY = 900 * 2**20
PGP_KEY = Path(__file__).parent.parent / "fixtures/keys/throwaway.asc"
_PIECE = bytes(2**22)
_PIECES = 240  # together, more than MEMORY
GZIP_BOMB = gzip.compress(_PIECE) * _PIECES
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


def capped_errors(cluster, source, *options):
    """The cap holds for the programs that keyhaul starts, too."""
    capped = ["/bin/sh", "-c", f'ulimit -d {MEMORY // 1024} && exec "$@"', "sh", *KEYHAUL]
    done = subprocess.run(
        [*capped, *cluster.sync_arguments(source, *options)], capture_output=True, timeout=300
    )
    assert done.stdout, done.stderr
    assert done.returncode != 0
    return json.loads(done.stdout)["errors"]


def pgp_bomb():
    packer = zlib.compressobj(wbits=-15)
    literal, piece = (
        packer.compress(each) + packer.flush(zlib.Z_FULL_FLUSH) for each in (b"\xafb" + bytes(5), _PIECE)
    )
    compressed = b"\xa3\x01" + literal + piece * _PIECES + packer.flush()
    with gnupg_home() as home:
        return home.encrypt(compressed, home.adopt(PGP_KEY), "--rfc4880", "--no-literal", "-z0")


def built(**fields):
    return {"kustomization.yaml": json.dumps(fields)}


def levels(count, fields):
    files = built(resources=["0"]) | under(str(count), built(resources=[]))
    for number in range(count):
        files |= under(str(number), built(**fields(f"../{number + 1}")))
    return files


def diamonds():
    files = levels(20, lambda _: {"resources": ["left", "right"]})
    for number in range(20):
        for side in ("left", "right"):
            files |= under(f"{number}/{side}", built(resources=[f"../../{number + 1}"], namePrefix=side))
    return files


def substituting(name, text, value="x"):
    unit = flux.kustomization(name, f"apps/{name}", postBuild={"substitute": {"v": value}})
    return {"unit.yaml": unit, f"../apps/{name}/map.yaml": config_map(name, a=text)}


def parameter(name, path):
    source = {"path": "chart", "helm": {"parameters": [{"name": path, "value": "1"}]}}
    return {"unit.yaml": argo.application(name, source)}


def units():
    unit = flux.kustomization("NAME", "none")
    return {"units.yaml": "".join(unit.replace("NAME", f"k{number}") for number in range(limits.UNITS + 1))}


def ksops_of_an_env_file():
    generator = manifest(
        "viaduct.ai/v1", "ksops", "k", secretFrom=[{"metadata": {"name": "s"}, "envs": ["a.env"]}]
    )
    return built(generators=["k.yaml"]) | {"k.yaml": generator}


REFUSALS = {
    "large": ("the file is larger than 64 MiB", lambda: {"a.yaml": ""}),
    "hidden": ("the plaintext is larger than 64 MiB", lambda: {"a.yaml.secret": pgp_bomb()}),
    "yaml": ("values are nested more than 200", lambda: {"a.yaml": "[" * 10**5}),
    "json": ("values are nested more than 200", lambda: {"a.json": "[" * 10**5}),
    "folders": ("folders are nested more than 200", lambda: {"a/" * 202 + "a.yaml": ""}),
    "aliases": ("aliases expand to more than", lambda: {"a.yaml": ALIASES}),
    "built-aliases": (
        "aliases expand to more than",
        lambda: built(resources=["a.yaml"]) | {"a.yaml": config_map("a") + ALIASES},
    ),
    "patch-aliases": (
        "aliases expand to more than",
        lambda: built(patches=[{"patch": config_map("a") + ALIASES}]),
    ),
    "links": ("symlinks", lambda: {"end.txt": ""}),
    "bases": (
        "kustomizations are nested more than 50",
        lambda: levels(52, lambda next: {"resources": [next]}),
    ),
    "plugins": (
        "kustomizations are nested more than 50",
        lambda: levels(52, lambda next: {"transformers": [next]}),
    ),
    "diamonds": ("loads bases and components more than", diamonds),
    "dotenv": ("variables expand to more than 16 MiB", ksops_of_an_env_file),
    "placeholders": (
        "placeholders are nested",
        lambda: substituting("placeholders", "${a:=" * 99 + "}" * 99),
    ),
    "glob": ("longer than 256", lambda: substituting("glob", "${v#" + "?" * 300 + "}")),
    "text": ("makes more than 16 MiB", lambda: substituting("text", "${v}" * 2**14, "x" * 2**16)),
    "steps": ("values are nested more than 200", lambda: parameter("steps", "a." * 5000 + "a")),
    "indexes": ("list indexes add up", lambda: parameter("indexes", "a" + "[99999]" * 150)),
    "units": ("more than 10,000 units", units),
}


@pytest.fixture(scope="module")
def refused(api_server, age_key, tmp_path_factory):
    """One sync, in which each case is a path and so fails by itself."""
    repo = Repository(tmp_path_factory.mktemp("limits"))
    for name, (_, files) in REFUSALS.items():
        repo.write(under(name, files()))
    repo.write(under("chart", helm.chart_files()))
    doubling = "".join(f"A{number + 1}=${{A{number}}}${{A{number}}}\n" for number in range(40))
    repo.write({"dotenv/a.env": age_key.encrypt(f"A0=x\n{doubling}", "a.env")})
    os.truncate(repo.path / "large/a.yaml", 2 * MEMORY)
    for number in range(limits.SYMLINK_HOPS + 5):
        (repo.path / f"links/{number or 'a.yaml'}").symlink_to(str(number + 1))
    repo.git("init", "--quiet")
    repo.git("remote", "add", "origin", argo.URL)
    options = ["--offline", "--keys", PGP_KEY, "--keys", age_key.file]
    return capped_errors(Cluster(api_server), repo, *options, *(f"--path={name}" for name in REFUSALS))


@pytest.mark.parametrize("name", REFUSALS)
def test_a_render_is_refused(refused, name):
    (error,) = [each for each in refused if name in (each["file"] or "units").split("/")[:2]]
    assert (error["code"], REFUSALS[name][0] in error["message"]) == ("limit", True), error


def test_output_downloads_and_archives(cluster, repo, web, tmp_path):
    entries = {name: [{"version": "1.0.0", "urls": [f"{name}.tgz"]}] for name in ("packed", "large")}
    served = Repository(tmp_path / "web")
    served.write({"index.yaml": json.dumps({"entries": entries}), "packed.tgz": GZIP_BOMB, "large.tgz": ""})
    os.truncate(served.path / "large.tgz", limits.FILE_BYTES + 1)
    repo.write({"command/.flux.yaml": "version: 1\ncommandUpdated: {generators: [{command: cat /dev/zero}]}"})
    for name in entries:
        chart = {"repoURL": web.url, "path": "", "chart": name, "targetRevision": "1.0.0"}
        repo.write({f"charts/{name}.yaml": argo.application(name, chart)})
    errors = capped_errors(cluster, repo, "--manifest-generation", "--path=command", "--path=charts")
    assert [error["code"] for error in errors] == ["limit"] * 3, errors
    for cause in ("printed more than 64 MiB", "unpacks to more than 100 MiB", "larger than 64 MiB"):
        assert any(cause in error["message"] for error in errors), errors


def test_an_inventory_is_not_unpacked_past_the_limit(cluster, repo):
    cluster.sync(repo.write({"a.yaml": config_map("a")}))
    path = cluster.path("secrets", f"keyhaul-{cluster.name}", "keyhaul")
    stored = cluster.inventory_secret()
    stored["data"]["inventory"] = base64.b64encode(GZIP_BOMB).decode()
    cluster.request("PUT", path, stored)
    (error,) = capped_errors(cluster, repo)
    assert (error["code"], "the inventory" in error["message"]) == ("limit", True)
