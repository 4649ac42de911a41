import os
import shutil

import pytest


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
