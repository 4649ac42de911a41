"""What an error tracker sees of a call that fails."""

import inspect
import pickle
import traceback

import pytest

import keyhaul

SECRET = "hunter-two"
KEY = f"AGE-SECRET-KEY-1{SECRET}"


@pytest.mark.parametrize(
    ("name", "source", "keywords", "kind"),
    [
        *((name, ".", {"keys": KEY}, ValueError) for name in ("decrypt", "load", "check", "diff", "sync")),
        ("render", "absent", {"variables": {"TOKEN": SECRET}}, keyhaul.KeyhaulError),
        ("render", f"http://me:{SECRET}@127.0.0.1:9/a.git", {"offline": True}, keyhaul.KeyhaulError),
        ("render", ".", {"variables": [f"TOKEN={SECRET}"]}, TypeError),
        ("render", ".", {"variables": {"TOKEN": SECRET}, "offline": "false"}, TypeError),
    ],
)
def test_no_frame_keeps_an_argument(name, source, keywords, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kind) as caught:
        getattr(keyhaul, name)(source, **keywords)
    report = traceback.TracebackException(kind, caught.value, caught.tb.tb_next, capture_locals=True)
    shown = "".join(report.format())
    assert f"in {name}\n" in shown
    assert SECRET not in shown


def test_a_function_keeps_its_signature_and_can_go_to_another_process():
    assert list(inspect.signature(keyhaul.load).parameters) == ["path", "keys", "document"]
    assert pickle.loads(pickle.dumps(keyhaul.load)) is keyhaul.load
