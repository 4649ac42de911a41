"""Whatever replaces a file waits for the lock that `set` holds, and keeps what was written under it."""

from contextlib import ExitStack, contextmanager
from pathlib import Path

from keyhaul.authoring import on_disk
from keyhaul.secrets.replacing import replace_file
from tests.support.encrypting import run
from tests.support.flux_images import image_automation, image_policy, image_repository, marker
from tests.support.images import image_registry


@contextmanager
def saved_meanwhile(monkeypatch, file, content):
    """Holds the lock until a command has found it taken, and only then writes."""
    try_lock = on_disk.try_lock

    def trying(descriptor):
        if not (is_free := try_lock(descriptor)):
            replace_file(file, content)
            held.close()
        return is_free

    with ExitStack() as held, monkeypatch.context() as patch:
        held.enter_context(on_disk.locked(file))
        patch.setattr(on_disk, "try_lock", trying)
        yield


def test_rekey(stored, age_key, monkeypatch):
    Path(".sops.yaml").write_text(f"creation_rules:\n  - age: {age_key.recipient}\n")
    newer = stored("a.yaml", "a: newer\n").read_bytes()
    file = stored("a.yaml", "a: older\n")
    with saved_meanwhile(monkeypatch, file, newer):
        assert "changed on disk" in run("rekey", "--rotate", status=1).stderr
    assert file.read_bytes() == newer


def test_encrypt_in_place(age_key, monkeypatch):
    (file := Path("a.yaml")).write_text("a: older\n")
    with saved_meanwhile(monkeypatch, file, b"a: newer\n"):
        assert "changed on disk" in run("encrypt", "-i", "--age", age_key.recipient, file, status=1).stderr
    assert file.read_text() == "a: newer\n"


def test_decrypt_in_place(stored, monkeypatch):
    newer = stored("a.yaml", "a: newer\n").read_bytes()
    file = stored("a.yaml", "a: older\n")
    with saved_meanwhile(monkeypatch, file, newer):
        run("decrypt", "-i", file)
    assert file.read_text() == "a: newer\n"


def test_images(programs, repo, monkeypatch, tmp_path_factory):
    older = f"tag: 1.0.0 {marker('web:tag')}\n"
    newer, file = older + "added: true\n", repo.path / "app.yaml"
    command = ("images", repo.path, "--path", "root", "--write")
    with image_registry(tmp_path_factory.mktemp("registry")) as registry:
        registry.push("web", "1.1.0")
        objects = image_repository("web", registry.name("web"), insecure=True) + image_policy("web")
        repo.write({"root/images.yaml": objects + image_automation(), "app.yaml": older})
        with saved_meanwhile(monkeypatch, file, newer.encode()):
            assert "changed on disk" in run(*command, status=1).stderr
        assert file.read_text() == newer
        run(*command)
    assert file.read_text() == newer.replace("1.0.0", "1.1.0")
