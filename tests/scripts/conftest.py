import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, age_key, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(age_key.file))


@pytest.fixture
def stored(tmp_path, age_key):
    """Writes a file that the real sops has encrypted."""

    def write(name, content, *options):
        (tmp_path / name).write_bytes(age_key.encrypt(content, name, *options))
        return tmp_path / name

    return write
