"""Fixtures and helpers for the tests of key services and of doctor."""

import re
import socket

import pytest

from keyhaul.errors import NoKeyError
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.provider import KeyMissError
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.sops.container import parse_sops
from keyhaul.source.folder import FolderSnapshot
from tests.support.aws import STATIC, Aws, moto_server
from tests.support.sops import Sops


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """The isolated environment should leave this nothing to catch."""
    strays, resolve = [], socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost"):
            strays.append(host)
            raise socket.gaierror
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert strays == []


@pytest.fixture
def setenv(monkeypatch):
    def apply(*mappings, **variables):
        for mapping in (*mappings, variables):
            for name, value in mapping.items():
                monkeypatch.setenv(name, str(value))

    return apply


@pytest.fixture
def sops(tmp_path_factory):
    return Sops(tmp_path_factory.mktemp("sops"))


@pytest.fixture(scope="session")
def moto(isolated):
    with moto_server() as port:
        yield port


@pytest.fixture
def aws(moto, setenv):
    with Aws(moto) as server:
        setenv(server.env)
        yield server


@pytest.fixture
def with_kms(aws, sops):
    """Encrypts with the real sops to one KMS entry, or to the groups given. The calls are forgotten."""

    def encrypt(*groups, name="file.yaml", threshold=0, content=None, **entry):
        groups = groups or [{"kms": [{"arn": entry.pop("arn", None) or aws.new_key(), **entry}]}]
        arguments = (content, name) if content else ()
        encrypted = sops.encrypt(*arguments, env=STATIC, key_groups=groups, shamir_threshold=threshold)
        aws.requests.clear()
        return encrypted

    return encrypt


def copies(encrypted: bytes, count: int) -> dict[str, bytes]:
    """Files that differ in their key entries, so that each costs a call."""
    return {
        f"s-{n}.yaml": re.sub(rb'created_at: "\d{4}', b'created_at: "%d' % (2000 + n), encrypted)
        for n in range(count)
    }


def open_all(keyring: Keyring, repo) -> list[bytes | NoKeyError]:
    """One pass over a folder, as a renderer makes it."""
    files = Files(FolderSnapshot(repo.path), Opener(keyring))
    paths = sorted(files.listing(""))
    files.prefetch(paths)

    def outcome(path):
        try:
            return files.read(path).data
        except NoKeyError as error:
            return error

    return [outcome(path) for path in paths]


def miss_of(encrypted: bytes, *keys, **options) -> KeyMissError:
    """Why the file's first key does not work. Every credential in these tests has `canary` in it."""
    entry = parse_sops(encrypted, "file.yaml").metadata.groups[0][0]
    with Keyring(keys, **options) as keyring, pytest.raises(KeyMissError) as caught:
        keyring.unwrap(entry)
    assert "canary" not in f"{caught.value.reason} {caught.value.hint}"
    return caught.value


def credential_of(file) -> str:
    return file.decryptions[0].keys[0].credential


def with_field(encrypted: bytes, name: str, value: str) -> bytes:
    edited, count = re.subn(rf"\b{name}: .*".encode(), lambda _: f"{name}: '{value}'".encode(), encrypted)
    assert count == 1
    return edited
