"""For tests of what keyhaul does with the real kustomize, on trees that it would build in process."""

from keyhaul.build.kustomize.in_process import version


def always_run_kustomize(monkeypatch):
    monkeypatch.setattr(version, "is_reproduced", lambda: False)
