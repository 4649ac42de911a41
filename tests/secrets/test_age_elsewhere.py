"""The age keys of many files are opened by a second process, with the same outcome."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyrage
import pytest

from keyhaul.errors import NoKeyError
from keyhaul.memo import Memo
from keyhaul.secrets import files as files_module
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.age import elsewhere, provider
from keyhaul.secrets.keys.joined import JoinedKeyring
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.folder import FolderSnapshot
from tests.support.keys import SECRET_DATA
from tests.support.manifests import secret
from tests.support.tools import call

CLEAR = {f"{name}.yaml": f"name: {name}\n".encode() for name in "abc"}


@pytest.fixture
def opened_here(monkeypatch):
    """What this process gave to pyrage. A few files count as many."""
    monkeypatch.setattr(files_module, "FILES_WORTH_A_PROCESS", 2)
    monkeypatch.setattr(provider, "KEYS_WORTH_A_PROCESS", 2)
    monkeypatch.setattr("keyhaul.secrets.files.cpu_limit", lambda: 2)
    messages, decrypt = [], pyrage.decrypt
    monkeypatch.setattr(pyrage, "decrypt", lambda *given: messages.append(given[0]) or decrypt(*given))
    return messages


@pytest.fixture
def prefetched(repo, age_key):
    repo.write({name: age_key.encrypt(clear) for name, clear in CLEAR.items()})

    @contextmanager
    def prefetch(is_wanted=lambda _: True, keyring=None, **options):
        with keyring or Keyring([age_key.file]) as keys:
            files = Files(FolderSnapshot(repo.path), Opener(keys, **options))
            files.prefetch(sorted(files.listing("")), is_wanted)
            yield files

    return prefetch


def test_only_wanted_files_are_opened_there(prefetched, opened_here, age_key):
    with prefetched(lambda path: path != "c.yaml") as files:
        for name in ("a.yaml", "b.yaml"):
            assert files.read(name).data == CLEAR[name]
            assert files.read(name).decryptions[0].keys == (("age", age_key.recipient, str(age_key.file)),)
        assert opened_here == []
        assert (files.read("c.yaml").data, len(opened_here)) == (CLEAR["c.yaml"], 1)


def test_a_bad_file_gets_its_own_error(prefetched, opened_here, repo, age_key, other_key):
    cut = re.sub(rb".*\n(?=.*END AGE)", b"", age_key.encrypt("a: b\n"))
    foreign = other_key.encrypt("a: b\n").replace(other_key.recipient.encode(), age_key.recipient.encode())
    repo.write({"0-cut.yaml": cut, "0-foreign.yaml": foreign})
    with prefetched() as files:
        assert ({name: files.read(name).data for name in CLEAR}, opened_here) == (CLEAR, [])
        for name, reason in {"0-cut.yaml": "damaged", "0-foreign.yaml": "not among the 1 identity"}.items():
            with pytest.raises(NoKeyError) as raised:
                files.read(name)
            assert reason in raised.value.details[0]


@pytest.mark.parametrize("program", ["raise SystemExit(1)", "print('None')", "import time; time.sleep(600)"])
def test_they_are_opened_here_if_that_process_fails(prefetched, opened_here, monkeypatch, program):
    monkeypatch.setattr(elsewhere, "_PROGRAM", program)
    monkeypatch.setattr(elsewhere, "_SECONDS", 0.3)
    with prefetched() as files:
        assert ({name: files.read(name).data for name in CLEAR}, len(opened_here)) == (CLEAR, 3)


@pytest.mark.parametrize("how", [{"keyring": Keyring.empty()}, {"memo": Memo()}], ids=["no-keys", "agent"])
def test_no_process_is_started_in_vain(prefetched, opened_here, monkeypatch, age_key, how):
    started = []
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(age_key.file))
    monkeypatch.setattr(elsewhere, "decrypt_elsewhere", lambda *given: started.append(given) or {})
    with prefetched(**how):
        assert started == []
    with prefetched():
        assert len(started) == 1


def test_what_python_prints_as_it_starts_is_passed_over(prefetched, opened_here, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('Tracing on')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with prefetched() as files:
        assert ({name: files.read(name).data for name in CLEAR}, opened_here) == (CLEAR, [])


def test_overlays_on_one_base_share_a_process(prefetched, opened_here, monkeypatch):
    started, start = [], elsewhere.decrypt_elsewhere
    monkeypatch.setattr(elsewhere, "decrypt_elsewhere", lambda *given: started.append(1) or start(*given))
    with prefetched(lambda _: False) as files, ThreadPoolExecutor(4) as pool:
        list(pool.map(files.prefetch, [CLEAR] * 4))
        assert ({name: files.read(name).data for name in CLEAR}, opened_here, started) == (CLEAR, [], [1])


def test_a_tenants_key_serves_that_tenant_alone(prefetched, opened_here, age_key, repo):
    with Keyring() as operators:
        tenants = JoinedKeyring(operators, "keys", {"a.agekey": age_key.file.read_bytes()})
        with prefetched(keyring=tenants) as files:
            assert (files.read("a.yaml").data, opened_here) == (CLEAR["a.yaml"], [])
            with pytest.raises(NoKeyError):
                Files(FolderSnapshot(repo.path), Opener(operators)).read("b.yaml")


@pytest.mark.parametrize(("options", "env"), [([], {}), (["-I"], {"PYTHONPATH": ":/none"})])
def test_the_repository_cannot_supply_its_modules(repo, age_key, tmp_path, options, env):
    names = [f"s-{number}" for number in range(provider.KEYS_WORTH_A_PROCESS)]
    repo.write(
        {f"{name}.yaml": age_key.encrypt(secret(name, a=name), "a.yaml", *SECRET_DATA) for name in names}
    )
    repo.write({f"empty-{number}.yaml": "# none\n" for number in range(files_module.FILES_WORTH_A_PROCESS)})
    repo.write({"pyrage.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})
    (installed := tmp_path / "start.py").write_text(
        "import keyhaul.cli, keyhaul.programs.cpus as c; c.cpu_limit = lambda: 2; keyhaul.cli.main()"
    )
    output = call(
        sys.executable,
        *options,
        installed,
        "render",
        "--keys",
        age_key.file,
        "--show-secrets",
        cwd=repo.path,
        env=env,
    )
    assert all(f"a: {name}\n".encode() in output for name in names)
    assert not (tmp_path / "ran").exists()
