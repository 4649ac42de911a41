import pytest

from tests.signed_commits.signing import Signer
from tests.support.git_servers import https_server
from tests.support.pgp import gnupg_home
from tests.support.repository import Repository
from tests.support.tools import call


@pytest.fixture(scope="package")
def signers(isolated, tmp_path_factory):
    """ann and bob sign with OpenPGP, and sam and sue with SSH."""
    folder, found = tmp_path_factory.mktemp("signers"), {}
    for name in ("sam", "sue"):
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name)
        config = "gpg.format=ssh", f"user.signingKey={folder / name}"
        found[name] = Signer(config, f"{name}.sshpub", (folder / f"{name}.pub").read_text())
    with gnupg_home() as home:
        (program := folder / "gpg").write_text(f'#!/bin/sh\nexec gpg --homedir "{home.path}" "$@"\n')
        program.chmod(0o755)
        for name in ("ann", "bob"):
            key = home.generate(name).fingerprint
            home.gpg("--quick-add-key", key, "ed25519", "sign")
            listed = home.gpg("--with-colons", "--list-keys", key).decode().splitlines()
            subkey = [line.split(":")[4] for line in listed if line.startswith("sub:")][-1]
            config = f"gpg.program={program}", f"user.signingKey={key}"
            found[name] = Signer(config, f"{name}.asc", home.gpg("--armor", "--export", key).decode(), subkey)
        yield found


@pytest.fixture
def sam(signers):
    return signers["sam"]


@pytest.fixture
def sue(signers):
    return signers["sue"]


@pytest.fixture
def server(tmp_path):
    with https_server(tmp_path, tmp_path, tls=False) as running:
        yield running


@pytest.fixture
def vendor(tmp_path):
    return Repository(tmp_path / "vendor")
