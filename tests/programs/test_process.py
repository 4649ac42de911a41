import sys
import threading

import pytest

from keyhaul.errors import SetupError, UnavailableError
from keyhaul.programs import catalog
from keyhaul.programs.process import conversation, kill_started_by, piped, run
from tests.support.processes import eventually, running
from tests.support.sops import failure


def test_passes_input_environment_and_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("REMOVED", "1")
    script = 'cat; echo "$ADDED ${REMOVED-gone} $(pwd -P)" >&2; exit 3'
    env = {"ADDED": "added", "REMOVED": None}
    finished = run(["sh", "-c", script], seconds=60, stdin=bytes(10**6), env=env, cwd=tmp_path)
    assert (finished.status, finished.stdout) == (3, bytes(10**6))
    assert finished.complaint == [f"added gone {tmp_path.resolve()}"]


def test_a_program_has_no_terminal_to_prompt_on():
    script = "import os; print(os.getsid(0) == os.getpid())"
    assert run([sys.executable, "-c", script], seconds=60).stdout == b"True\n"


@pytest.mark.parametrize("ending", ["wait", "exit 0"])
def test_the_deadline_ends_a_program_and_what_it_started(tmp_path, ending):
    watched = tmp_path / "watched"
    script = f"trap '' TERM; touch {watched}; tail -f {watched} & {ending}"
    assert "sh did not finish within 1 s" in failure(UnavailableError, run, ["sh", "-c", script], seconds=1)
    assert watched.exists()
    assert eventually(lambda: not running(watched))


def test_the_deadline_ends_a_read_in_a_conversation():
    def listen():
        with conversation(["sh", "-c", "sleep 600 & wait"], seconds=0.2) as (_, output):
            output.read()

    assert "did not finish" in failure(UnavailableError, listen)


@pytest.mark.parametrize(("reader", "length"), [("cat", 10**6), ("true", 0)])
def test_piped_data_is_a_file_to_a_program_that_may_not_read_it(reader, length):
    with piped(bytes(10**6)) as descriptor:
        finished = run([reader, f"/dev/fd/{descriptor}"], seconds=60, pass_fds=[descriptor])
    assert len(finished.stdout) == length


@pytest.mark.parametrize(
    ("name", "hint"), [("absent", "install absent"), ("etcd", "KEYHAUL_INSTALL_PROGRAMS")]
)
def test_a_missing_program_is_named_and_not_installed_unasked(tmp_path, monkeypatch, name, hint):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert hint in failure(SetupError, run, [name], seconds=60)
    assert not catalog.cache_folder().exists()


def test_a_program_in_the_cache_is_used_when_path_has_none(programs, tmp_path, monkeypatch):
    folder = programs[catalog.PACKAGES["etcd"]]
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("KEYHAUL_CACHE_DIR", str(folder.parents[2]))
    assert catalog.find("etcd") == str(folder / "etcd")


def test_a_file_that_is_no_program_is_a_setup_error(tmp_path):
    (tmp_path / "broken").write_bytes(b"\0")
    (tmp_path / "broken").chmod(0o700)
    assert "cannot start" in failure(SetupError, run, [str(tmp_path / "broken")], seconds=60)


def test_waiting_for_a_cache_folder_has_a_deadline(tmp_path):
    with catalog.exclusive(tmp_path, 1):
        assert "has held" in failure(UnavailableError, catalog.exclusive(tmp_path, 0.1).__enter__)


def test_an_unusable_cache_folder_names_the_variable(tmp_path):
    (tmp_path / "file").touch()
    assert "KEYHAUL_CACHE_DIR" in failure(SetupError, catalog.exclusive(tmp_path / "file/cache", 1).__enter__)


def test_a_program_that_an_abandoned_thread_starts_later_is_ended():
    statuses = []

    def work():
        try:
            run(["sleep", "300"], seconds=300)
        except UnavailableError as error:
            statuses.append(error.message)

    thread = threading.Thread(target=work)
    kill_started_by(thread)
    thread.start()
    thread.join()
    assert statuses == ["sleep was stopped, because nothing waits for it any more"]
