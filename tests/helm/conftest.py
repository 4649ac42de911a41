import os
import shutil

import pytest

from tests.support.helm import chart_files
from tests.support.kustomize import under
from tests.support.tools import HELM_3


@pytest.fixture
def charted(repo):
    return repo.write(under("chart", chart_files()))


@pytest.fixture(params=["helm 4", "helm 3"])
def either_helm(request, programs, monkeypatch):
    if request.param == "helm 3":
        monkeypatch.setenv("PATH", str(programs[HELM_3]), prepend=os.pathsep)


@pytest.fixture
def helm_calls(tmp_path, monkeypatch):
    """The argument lists of each helm process from here on."""
    log, wrapper = tmp_path / "helm.log", tmp_path / "recorder/helm"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec {shutil.which("helm")} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
    log.touch()
    return log
