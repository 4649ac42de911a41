"""Turns fluxd's flags into the options of `run`."""

import hashlib
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import click
from click.core import ParameterSource

from keyhaul.agent.settings import AgentSettings, MarkerSettings
from keyhaul.cli.fluxd_flags import IGNORED, NAMES
from keyhaul.cli.options import dns_label
from keyhaul.errors import located
from keyhaul.kube import config as kube
from keyhaul.model import dig
from keyhaul.secrets.keys.keyfiles import KeyKind, read_key_file
from keyhaul.sync.fluxd_marks import sync_set
from keyhaul.sync.settings import Fluxd
from keyhaul.yamlio.objects import load_yaml

KNOWN_HOSTS = Path("/root/.ssh/known_hosts")
# Kubernetes draws the two suffixes of a Deployment's pod from these letters.
_POD_NAME = re.compile(
    r"([a-z0-9](?:[-a-z0-9]*[a-z0-9])?)-[bcdf-hj-np-tv-xz2-9]{6,10}-[bcdf-hj-np-tv-xz2-9]{5}"
)
_SAME_THING = {
    "source": ("SOURCE", "--git-url"),
    "ref": ("--ref", "--git-branch"),
    "paths": ("--path", "--git-path"),
}


def is_given(name: str) -> bool:
    source = click.get_current_context().get_parameter_source(name.replace("-", "_"))
    return source in (ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT)


def ignored_flags() -> list[str]:
    return [f"--{name}" for name in IGNORED if is_given(name)]


def refuse_fluxd_flags() -> None:
    if given := next(filter(is_given, NAMES), None):
        raise click.UsageError(f"--{given} is a flag of fluxd, and needs --git-url in place of SOURCE")


def translated(flags: dict[str, Any]) -> dict[str, Any]:
    """One of keyhaul's own options, if it is given, wins over a default of fluxd's."""
    _check(flags)
    kubeconfig = flags["kubeconfig"] or (Path(flags["kube_config"]) if flags["kube_config"] else None)
    home, default_namespace = _namespaces(kubeconfig, flags["context"])
    defaults = {
        "name": _installation(flags),
        "state_namespace": home,
        "namespace": flags["k8s_default_namespace"] or default_namespace,
        "timeout": flags["sync_timeout"],
        "build_timeout": max(flags["sync_timeout"], flags["build_timeout"]),
        "prune": flags["sync_garbage_collection"],
        # fluxd left HelmReleases and the like to their controllers, which are still running.
        "no_follow": not is_given("helm_releases"),
        "git_verify_signatures_mode": "all" if flags["git_verify_signatures"] else "none",
        "known_hosts": KNOWN_HOSTS if os.access(KNOWN_HOSTS, os.R_OK) else None,
    }
    options = flags | {name: value for name, value in defaults.items() if not is_given(name)}
    return options | {
        "source": flags["git_url"],
        "ref": flags["git_branch"] or None,
        "paths": tuple(path or "." for path in flags["git_path"]),
        "kubeconfig": kubeconfig,
        "secret_namespace": home,
        "prune": options["prune"] and not flags["sync_garbage_collection_dry"],
        # fluxd had one keyring, for signatures and for decryption.
        "keys": (*flags["keys"], *filter(_may_decrypt, map(Path, flags["git_gpg_key_import"]))),
        "k8s_allow_namespace": (*flags["k8s_allow_namespace"], *flags["k8s_namespace_whitelist"]),
    }


def in_fluxds_place(settings: AgentSettings, flags: dict[str, Any]) -> AgentSettings:
    fluxd = Fluxd(
        sync_set(flags["git_url"], flags["git_branch"], flags["git_path"]),
        flags["k8s_unsafe_exclude_resource"],
        is_certain=True,
    )
    identity = replace(
        settings.identity,
        secret_namespace=flags["secret_namespace"],
        data_key=flags["k8s_secret_data_key"],
        mount=Path(flags["k8s_secret_volume_mount_path"]),
    )
    state: Literal["git", "secret"] = "secret" if flags["git_readonly"] else flags["sync_state"]
    marker = MarkerSettings(state, _tag(flags), flags["git_user"], flags["git_email"])
    return replace(settings, sync=replace(settings.sync, fluxd=fluxd), identity=identity, marker=marker)


def _check(flags: dict[str, Any]) -> None:
    if not flags["git_url"]:
        raise click.UsageError("--git-url is empty")
    for name, (ours, theirs) in _SAME_THING.items():
        if is_given(name):
            raise click.UsageError(f"{ours} does not go with --git-url; use {theirs} alone")
    if any(path.startswith("/") for path in flags["git_path"]):
        raise click.UsageError("--git-path is relative to the repository, so it cannot start with /")
    if flags["k8s_default_namespace"]:
        dns_label(flags["k8s_default_namespace"])
        if flags["namespace"] not in (None, flags["k8s_default_namespace"]):
            raise click.UsageError("--namespace and --k8s-default-namespace disagree")


def _namespaces(kubeconfig: Path | None, context: str | None) -> tuple[str, str]:
    """fluxd's own, and the one for objects that name none, which is never simply the pod's."""
    from_stub = None if kubeconfig else _take_stub_namespace()
    config = kube.load_config(kubeconfig, context)
    if config.user.get("tokenFile") == str(kube.SERVICE_ACCOUNT / "token"):
        home = kube.read_file(kube.SERVICE_ACCOUNT / "namespace").decode().strip()
        return home, from_stub or ("default" if config.namespace == home else config.namespace)
    return config.namespace, config.namespace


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


def _tag(flags: dict[str, Any]) -> str:
    return str(flags["git_label"] or flags["git_sync_tag"])


def _installation(flags: dict[str, Any]) -> str:
    """Tells apart the fluxds of one namespace by what stays the same when the source changes."""
    pod = os.environ.get("HOSTNAME", "") if os.environ.get("KUBERNETES_SERVICE_HOST") else ""
    if deployment := _POD_NAME.fullmatch(pod):
        return deployment[1]
    traits = os.fsencode(f"{flags['k8s_secret_name']} {_tag(flags)}")
    return f"fluxd-{hashlib.sha256(traits).hexdigest()[:8]}"
