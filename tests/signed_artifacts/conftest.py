import os
import shutil

import pytest

from tests.support.helm import registry
from tests.support.sigstore import Images, Key, Sigstore


@pytest.fixture(scope="session")
def ours(isolated, tmp_path_factory):
    return Key(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="session")
def theirs(isolated, tmp_path_factory):
    return Key(tmp_path_factory.mktemp("theirs"))


@pytest.fixture(scope="session")
def sigstore(isolated, tmp_path_factory):
    return Sigstore(tmp_path_factory.mktemp("sigstore"))


@pytest.fixture
def images(tmp_path):
    with registry(tmp_path) as host:
        yield Images(host, "team/app")


@pytest.fixture
def verifications(tmp_path, monkeypatch):
    """Gives the arguments and the environment of each `cosign verify` so far."""
    (folder := tmp_path / "noting").mkdir()
    (folder / "cosign").write_text(
        f'#!/bin/sh\n[ "$1" = verify ] && {{ echo "$@"; export -p; }} > {folder}/$$.run\n'
        f'exec {shutil.which("cosign")} "$@"\n'
    )
    (folder / "cosign").chmod(0o700)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return lambda: [file.read_text() for file in folder.glob("*.run")]
