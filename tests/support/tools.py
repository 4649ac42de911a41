"""The real programs that keyhaul is compared with, in pinned builds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from keyhaul.programs.catalog import PACKAGES, install

SOPS = "go-sops=3.13.1"
OLDER_SOPS = ["go-sops=3.10.0", "go-sops=3.12.2"]
HELM_3 = "kubernetes-helm=3.19.0"
GITEA = "gitea=1.25.5"
FIREFOX, GECKODRIVER = "firefox=157.0", "geckodriver=0.37.1"
# conda-forge's firefox links to these without depending on them.
FIREFOX_LIBRARIES = ["gtk3=3.24.52", "alsa-lib=1.2.16.1"] if sys.platform == "linux" else []
CHROMIUM = shutil.which("chromedriver") and (shutil.which("chromium") or shutil.which("chromium-browser"))
EDITORS = {"vim": "vim=9.2.0193", "nvim": "nvim=0.12.2", "nano": "nano=9.2", "emacs": "emacs=30.2"}
SHELLS = {"bash": "bash=5.2.37", "zsh": "zsh=5.9", "fish": "fish=4.6.0"}
OFF_PATH = [
    *OLDER_SOPS,
    HELM_3,
    GITEA,
    *EDITORS.values(),
    *SHELLS.values(),
    *([] if CHROMIUM else [FIREFOX, GECKODRIVER, *FIREFOX_LIBRARIES]),
]
PEERS = [
    "crane=0.21.6",
    "flux=2.8.8",
    SOPS,
    "age=1.3.1",
    "kubernetes-client=1.34.3",
    "openssh=10.5p1",
    "prometheus=2.34.0",
    "vault=2.0.1",
]
if sys.platform == "linux":
    PEERS.append("nss_wrapper=1.1.16")

# Whatever could lead a program to the developer's keys, cluster or cloud account.
_AMBIENT = (
    *("AWS_", "AZURE_", "GOOGLE_", "GCE_", "CLOUDSDK_", "VAULT_", "BAO_", "IDENTITY_", "MSI_", "IMDS_"),
    *("SOPS_", "KEYHAUL_", "KUBE", "GNUPG", "SECRETS_", "SSH_", "GIT_", "XDG_"),
    *("COSIGN_", "SIGSTORE_", "TUF_", "DOCKER_"),
)
_CLOSED_PORT = "127.0.0.1:9"


def install_all() -> dict[str, Path]:
    """Each package's bin folder."""
    return {package: install(package) for package in dict.fromkeys([*PEERS, *PACKAGES.values(), *OFF_PATH])}


def isolated_environment(home: Path, programs: dict[str, Path]) -> dict[str, str]:
    """An environment with no keys of its own, in which every metadata address is off or on loopback."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_AMBIENT) and not name.lower().endswith("_proxy")
    }
    folders = [str(folder) for package, folder in programs.items() if package not in OFF_PATH]
    return kept | {
        "PATH": os.pathsep.join([*folders, os.environ["PATH"]]),
        "HOME": str(home),
        "KUBECONFIG": str(home / "no-kubeconfig"),
        "SOPS_DISABLE_VERSION_CHECK": "1",
        "GIT_CONFIG_NOSYSTEM": "1",
        **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "keyhaul tests"),
        **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "tests@example.invalid"),
        # The net under the settings below: a request for any other host ends at a closed port, unresolved.
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://{_CLOSED_PORT}"),
        "NO_PROXY": "127.0.0.1",
        "BOTO_CONFIG": str(home / "no-boto-config"),
        "VAULT_ADDR": f"http://{_CLOSED_PORT}",
        "AZURE_TOKEN_CREDENTIALS": "prod",  # not the developer's `az login`
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{_CLOSED_PORT}",
        "AWS_ENDPOINT_URL": f"http://{_CLOSED_PORT}",
        **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP", "SOPS_GCP_KMS_ENDPOINT"), _CLOSED_PORT),
        "AZURE_POD_IDENTITY_AUTHORITY_HOST": f"http://{_CLOSED_PORT}",
        "AZURE_AUTHORITY_HOST": f"https://{_CLOSED_PORT}",
    }


def call(*command, stdin=b"", cwd=None, env=None) -> bytes:
    """Runs a program that must succeed, and returns its output."""
    finished = subprocess.run(
        [str(word) for word in command],
        input=stdin,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        timeout=300,
    )
    assert finished.returncode == 0, f"{command} failed: {finished.stderr.decode(errors='replace')}"
    return finished.stdout
