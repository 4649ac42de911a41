import stat
import subprocess
import sys
from pathlib import Path

import pytest

from keyhaul.errors import SetupError
from keyhaul.programs import staging
from keyhaul.programs.staging import STAGING_VARIABLE, private_folder, remove_leftovers
from tests.support.sops import failure
from tests.support.tools import call

HOLDER = """
from keyhaul.programs.staging import private_folder
with private_folder() as folder:
    (folder / "plaintext").touch()
    print(folder, flush=True)
    input()
"""


def test_a_folder_is_private_and_in_memory():
    with private_folder() as folder:
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert call("stat", "--file-system", "--format=%T", folder).strip() in (b"tmpfs", b"ramfs")
    assert not folder.exists()


def test_a_folder_is_removed_after_a_failure_without_following_links(tmp_path, monkeypatch):
    monkeypatch.setenv(STAGING_VARIABLE, str(tmp_path))
    (tmp_path / "kept").mkdir(mode=0o500)

    def fail_inside():
        with private_folder() as folder:
            (folder / "link").symlink_to(tmp_path / "kept")
            (folder / "locked/inner").mkdir(parents=True)
            (folder / "locked").chmod(0)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_inside()
    assert [(path.name, stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.iterdir()] == [
        ("kept", 0o500)
    ]


def use_a_folder():
    with private_folder():
        pass


@pytest.mark.parametrize("sweep", [remove_leftovers, use_a_folder])
def test_the_folder_of_a_killed_run_is_swept_but_not_that_of_a_live_one(tmp_path, monkeypatch, sweep):
    monkeypatch.setenv(STAGING_VARIABLE, str(tmp_path))
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=pipe, stdout=pipe, text=True) as holder:
        folder = Path(holder.stdout.readline().strip())
        sweep()
        assert (folder / "plaintext").exists()
        holder.kill()
        holder.wait()
    assert folder.exists()
    sweep()
    assert list(tmp_path.iterdir()) == []


def test_a_system_without_a_memory_folder_says_so(monkeypatch):
    monkeypatch.setattr(staging, "_in_memory", lambda _: False)
    assert STAGING_VARIABLE in failure(SetupError, use_a_folder)


def test_a_chosen_folder_that_is_missing_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv(STAGING_VARIABLE, str(tmp_path / "absent"))
    assert "absent" in failure(SetupError, use_a_folder)
