"""Takes the place of a fluxd: its name, its namespaces, its keys and its habits."""

import hashlib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from keyhaul.agent.settings import AgentSettings, MarkerSettings
from keyhaul.apply.fluxd_marks import sync_set
from keyhaul.errors import located
from keyhaul.kube import config as kube
from keyhaul.model import dig
from keyhaul.secrets.keys.keyfiles import KeyKind, read_key_file
from keyhaul.state.settings import Fluxd
from keyhaul.yamlio.objects import load_yaml

_KNOWN_HOSTS = Path("/root/.ssh/known_hosts")
# Kubernetes draws the two suffixes of a Deployment's pod from these letters.
_POD_NAME = re.compile(
    r"([a-z0-9](?:[-a-z0-9]*[a-z0-9])?)-[bcdf-hj-np-tv-xz2-9]{6,10}-[bcdf-hj-np-tv-xz2-9]{5}"
)


@dataclass(frozen=True, kw_only=True, repr=False)
class FluxdFlags:
    """Those that mean more than one of keyhaul's own options under another name."""

    git_url: str
    git_branch: str
    git_path: tuple[str, ...]
    git_readonly: bool
    git_label: str | None
    git_sync_tag: str
    git_user: str
    git_email: str
    k8s_secret_name: str
    k8s_secret_data_key: str
    k8s_secret_volume_mount_path: str
    k8s_unsafe_exclude_resource: tuple[str, ...]
    sync_garbage_collection_dry: bool
    sync_state: Literal["git", "secret"]

    @property
    def tag(self) -> str:
        return self.git_label or self.git_sync_tag


@dataclass(frozen=True)
class Installation:
    name: str
    """Tells apart the fluxds of one namespace, and stays the same when the source changes."""
    namespace: str
    default_namespace: str
    """For objects that name none."""


def find_installation(flags: FluxdFlags, kubeconfig: Path | None, context: str | None) -> Installation:
    from_stub = None if kubeconfig else _take_stub_namespace()
    config = kube.load_config(kubeconfig, context)
    if config.user.get("tokenFile") != str(kube.SERVICE_ACCOUNT / "token"):
        return Installation(_name(flags), config.namespace, config.namespace)
    own = kube.read_file(kube.SERVICE_ACCOUNT / "namespace").decode().strip()
    # fluxd's kubectl never fell back on the pod's namespace.
    return Installation(
        _name(flags), own, from_stub or ("default" if config.namespace == own else config.namespace)
    )


def in_fluxds_place(settings: AgentSettings, flags: FluxdFlags, installation: Installation) -> AgentSettings:
    marks = sync_set(flags.git_url, flags.git_branch, flags.git_path)
    signatures, identity = settings.signatures, settings.identity
    return replace(
        settings,
        sync=replace(
            settings.sync,
            prune=settings.sync.prune and not flags.sync_garbage_collection_dry,
            fluxd=Fluxd(marks, flags.k8s_unsafe_exclude_resource, is_certain=True),
        ),
        # fluxd had one keyring, for signatures and for decryption.
        keys=(*settings.keys, *filter(_may_decrypt, signatures.pgp_keys)),
        signatures=replace(signatures, pgp_keys=()) if signatures.mode == "none" else signatures,
        identity=replace(
            identity,
            secret_namespace=installation.namespace,
            data_key=flags.k8s_secret_data_key,
            mount=Path(flags.k8s_secret_volume_mount_path),
            known_hosts=identity.known_hosts or (_KNOWN_HOSTS if os.access(_KNOWN_HOSTS, os.R_OK) else None),
        ),
        marker=MarkerSettings(
            "secret" if flags.git_readonly else flags.sync_state, flags.tag, flags.git_user, flags.git_email
        ),
    )


def _name(flags: FluxdFlags) -> str:
    pod = os.environ.get("HOSTNAME", "") if os.environ.get("KUBERNETES_SERVICE_HOST") else ""
    if deployment := _POD_NAME.fullmatch(pod):
        return deployment[1]
    traits = os.fsencode(f"{flags.k8s_secret_name} {flags.tag}")
    return f"fluxd-{hashlib.sha256(traits).hexdigest()[:8]}"


def _take_stub_namespace() -> str | None:
    """fluxd's chart sets KUBECONFIG to a file with no cluster, only to name a namespace."""
    stub = Path(os.environ.get("KUBECONFIG", ""))
    if not (os.environ.get("KUBERNETES_SERVICE_HOST") and os.access(stub, os.R_OK) and stub.is_file()):
        return None
    with located(str(stub)):
        document = next(iter(load_yaml(kube.read_file(stub))), None)
    if dig(document, "clusters"):
        return None
    del os.environ["KUBECONFIG"]
    contexts = dig(document, "contexts")
    for each in contexts if isinstance(contexts, list) else ():
        if dig(each, "name") == dig(document, "current-context") and dig(each, "context", "namespace"):
            return str(each["context"]["namespace"])
    return None


def _may_decrypt(path: Path) -> bool:
    """A public key is there for signatures alone."""
    return os.access(path, os.R_OK) and (path.is_dir() or read_key_file(path).kind is KeyKind.PGP)
