"""Limits that take too long to reach in a test, with the limit set lower."""

import base64
import gzip
import io
import tarfile

import pytest

from keyhaul import limits
from keyhaul.build.charts.chart import crd_files, subcharts, unpack
from keyhaul.errors import LimitError, UnavailableError
from keyhaul.programs.process import run
from keyhaul.releases.history import decode_record
from tests.robustness.memory import render_files
from tests.support import argo, helm
from tests.support.kustomize import under
from tests.support.manifests import config_map


def chart_archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(f"chart/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


@pytest.mark.parametrize(("path", "program"), [("built", "kustomize"), ("root", "helm")])
def test_the_output_of_a_build(keyring, monkeypatch, path, program):
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 100)
    files = under("app", helm.chart_files()) | {
        "root/app.yaml": argo.application(),
        "built/kustomization.yaml": "resources: [a.yaml]",
        "built/a.yaml": config_map("a", a="x" * 100),
    }
    (error,) = render_files(files, keyring, path).errors
    assert (error.code, f"{program} printed more than" in error.message) == ("limit", True)


def test_a_bounded_program_gets_all_its_input_and_keeps_its_deadline():
    data = bytes(range(256)) * 2**12
    finished = run(["sh", "-c", "cat; echo said >&2; exit 3"], seconds=60, stdin=data, bounded=True)
    assert (finished.status, finished.stdout, finished.stderr) == (3, data, b"said\n")
    assert run(["true"], seconds=60, stdin=data, bounded=True).status == 0
    for script in ("sleep 600", "exec >&- 2>&-; sleep 600"):
        with pytest.raises(UnavailableError):
            run(["sh", "-c", script], seconds=0.05, bounded=True)


def test_what_a_chart_or_a_record_unpacks_to(monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 2**20)
    with pytest.raises(LimitError, match="the chart unpacks"):
        unpack(chart_archive({"n" * 2**21: b""}))  # all of it is header
    with pytest.raises(LimitError, match="with its subcharts"):
        subcharts({f"charts/{name}.tgz": chart_archive({"a": bytes(2**19)}) for name in "abc"})
    with pytest.raises(LimitError, match="Helm's record"):
        decode_record({"data": {"release": base64.b64encode(base64.b64encode(gzip.compress(bytes(2**21))))}})


def test_the_files_of_a_chart(monkeypatch):
    monkeypatch.setattr(limits, "FILES", 2)
    with pytest.raises(LimitError, match="more than 2 files"):
        unpack(chart_archive(dict.fromkeys("abc", b"")))


def test_the_nesting_of_subcharts():
    members = {"charts/a/" * depth + "Chart.yaml": b"name: a" for depth in range(limits.SUBCHART_DEPTH + 2)}
    with pytest.raises(LimitError, match="subcharts are nested"):
        list(crd_files(members, {}))
