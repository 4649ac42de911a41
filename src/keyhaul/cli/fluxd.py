"""fluxd's flags, and the options of `run` that they stand for."""

import os
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from keyhaul import __version__
from keyhaul.agent.fluxd import FluxdFlags, find_installation, in_fluxds_place
from keyhaul.agent.settings import AgentSettings
from keyhaul.cli.options import dns_label, duration, option, together
from keyhaul.cli.pflag import PflagCommand, Word, comma_separated
from keyhaul.durations import parse_go_duration
from keyhaul.images.fluxd_settings import FluxdImages

_IGNORED_SWITCHES = ("git-set-author", "k8s-in-cluster", "registry-trace")
# They serve fluxctl and Weave Cloud, or tune programs and caches that keyhaul does not have.
_IGNORED_VALUES = (
    *("connect", "rpc-timeout", "token"),
    *("git-notes-ref", "k8s-verbosity", "kubernetes-kubectl"),
    *(f"memcached-{each}" for each in ("hostname", "port", "service", "timeout")),
    *(f"registry-{each}" for each in ("burst", "cache-expiry", "require", "rps")),
    *(f"ssh-keygen-{each}" for each in ("bits", "dir", "format", "type")),
)
IGNORED = tuple(sorted((*_IGNORED_SWITCHES, *_IGNORED_VALUES)))
_SWITCHES = (
    *("git-secret", "git-verify-signatures", "sops"),
    *("git-ci-skip", "registry-disable-scanning"),
    *("sync-garbage-collection", "sync-garbage-collection-dry"),
)
_VALUES = {
    "docker-config": None,
    "git-branch": "master",
    "git-ci-skip-message": None,
    "git-label": None,
    "git-signing-key": None,
    "git-sync-tag": "flux-sync",
    "k8s-default-namespace": None,
    "k8s-secret-data-key": "identity",
    "k8s-secret-volume-mount-path": "/etc/fluxd/ssh",
    "kube-config": None,
}
_IMAGE_LISTS = {
    "registry-ecr-exclude-id": "ecr_excluded_accounts",
    "registry-ecr-include-id": "ecr_accounts",
    "registry-ecr-region": "ecr_regions",
    "registry-exclude-image": "excluded",
    "registry-include-image": "included",
    "registry-insecure-host": "insecure_hosts",
    "registry-use-labels": "dated_by_labels",
}
_DURATIONS = {"automation-interval": None, "registry-poll-interval": "5m", "sync-timeout": "1m"}
_LISTS = {
    **{name: getattr(FluxdImages, field) for name, field in _IMAGE_LISTS.items()},
    "git-path": (),
    "k8s-namespace-whitelist": (),
    "k8s-unsafe-exclude-resource": ("*metrics.k8s.io/*", "webhook.certmanager.k8s.io/*", "v1/Event"),
}
_NAMES = (*IGNORED, *_SWITCHES, *_VALUES, *_LISTS, *_DURATIONS, "sync-state")

_SHARED_DEFAULTS = {
    "git_email": "support@weave.works",
    "git_poll_interval": "5m",
    "git_timeout": "20s",
    "git_user": "Weave Flux",
    "k8s_secret_name": "flux-git-deploy",
}
# fluxd's chart passes these empty, for "not set".
_MAY_BE_EMPTY = ("--git-verify-signatures-mode", "--listen-metrics", "--k8s-default-namespace", "--git-label")
_IN_PLACE_OF_ZERO = {
    "--automation-interval": "1m",
    "--registry-poll-interval": "1m",
    "--git-poll-interval": "1s",
    "--sync-interval": "1s",
    "--git-timeout": "20s",
    "--sync-timeout": "1m",
}
_SAME_THING = {
    "source": ("SOURCE", "--git-url"),
    "ref": ("--ref", "--git-branch"),
    "paths": ("--path", "--git-path"),
}

fluxd_options: Callable[[Any], Any] = together(
    option("--git-url", metavar="URL", help="In place of SOURCE: take fluxd's flags, with its defaults."),
    *(option(f"--{name}", is_flag=True, hidden=True) for name in _SWITCHES),
    *(option(f"--{name}", default=default, hidden=True) for name, default in _VALUES.items()),
    *(
        option(f"--{name}", default=default, multiple=True, callback=comma_separated, hidden=True)
        for name, default in _LISTS.items()
    ),
    option("--sync-state", default="git", type=click.Choice(["git", "secret"]), hidden=True),
    *(
        option(f"--{name}", default=default, type=duration, hidden=True)
        for name, default in _DURATIONS.items()
    ),
    *(click.option(f"--{name}", is_flag=True, hidden=True) for name in _IGNORED_SWITCHES),
    *(click.option(f"--{name}", hidden=True) for name in _IGNORED_VALUES),
    click.version_option(__version__, message="%(version)s", hidden=True),
)


class FluxdCommand(PflagCommand):
    def adjusted(self, ctx: click.Context, words: list[Word]) -> list[Word]:
        words = [(word, value) for word, value in words if value != "" or word not in _MAY_BE_EMPTY]
        if "--git-url" not in dict(words) and not os.environ.get("KEYHAUL_GIT_URL"):
            return words
        ctx.default_map = dict(_SHARED_DEFAULTS)
        return [
            (word, _IN_PLACE_OF_ZERO.get(word, value) if value and parse_go_duration(value) == 0 else value)
            for word, value in words
        ]


def refuse_fluxd_flags() -> None:
    if given := next(filter(_is_given, _NAMES), None):
        raise click.UsageError(f"--{given} is a flag of fluxd, and needs --git-url in place of SOURCE")


def fluxd_settings(
    options: dict[str, Any], settings_of: Callable[[dict[str, Any]], AgentSettings]
) -> AgentSettings:
    """One of keyhaul's own options, if it is given, wins over a default of fluxd's."""
    _check(options)
    flags = FluxdFlags(**{field.name: options[field.name] for field in fields(FluxdFlags)})
    kubeconfig = options["kubeconfig"] or (Path(options["kube_config"]) if options["kube_config"] else None)
    installation = find_installation(flags, kubeconfig, options["context"])
    defaults = {
        "name": installation.name,
        "state_namespace": installation.namespace,
        "namespace": options["k8s_default_namespace"] or installation.default_namespace,
        "timeout": options["sync_timeout"],
        "build_timeout": max(options["sync_timeout"], options["build_timeout"]),
        "prune": options["sync_garbage_collection"],
        # fluxd left HelmReleases and the like to their controllers, which are still running.
        "no_follow": not _is_given("helm_releases"),
        "git_verify_signatures_mode": "all" if options["git_verify_signatures"] else "none",
    }
    renamed = {
        "source": flags.git_url,
        "ref": flags.git_branch or None,
        "paths": tuple(path or "." for path in flags.git_path),
        "kubeconfig": kubeconfig,
        "k8s_allow_namespace": (*options["k8s_allow_namespace"], *options["k8s_namespace_whitelist"]),
    }
    settings = settings_of(
        options | {name: defaults[name] for name in defaults if not _is_given(name)} | renamed
    )
    settings = _with_images(settings, options)
    ignored = tuple(f"--{name}" for name in IGNORED if _is_given(name))
    return in_fluxds_place(
        replace(settings, ignored_flags=ignored, ref_means_branch=True), flags, installation
    )


def _with_images(settings: AgentSettings, options: dict[str, Any]) -> AgentSettings:
    flags = FluxdImages(
        namespaces=settings.sync.allowed_namespaces,
        seconds=options["automation_interval"] or options["registry_poll_interval"],
        message_suffix=options["git_ci_skip_message"] or ("\n\n[ci skip]" if options["git_ci_skip"] else ""),
        docker_config=Path(options["docker_config"]) if options["docker_config"] else None,
        **{field: options[name.replace("-", "_")] for name, field in _IMAGE_LISTS.items()},
    )
    is_enabled = settings.images.is_enabled and not options["registry_disable_scanning"]
    return replace(settings, images=replace(settings.images, is_enabled=is_enabled, fluxd=flags))


def _is_given(name: str) -> bool:
    source = click.get_current_context().get_parameter_source(name.replace("-", "_"))
    return source in (ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT)


def _check(options: dict[str, Any]) -> None:
    if not options["git_url"]:
        raise click.UsageError("--git-url is empty")
    for name, (ours, theirs) in _SAME_THING.items():
        if _is_given(name):
            raise click.UsageError(f"{ours} does not go with --git-url; use {theirs} alone")
    if any(path.startswith("/") for path in options["git_path"]):
        raise click.UsageError("--git-path is relative to the repository, so it cannot start with /")
    if options["k8s_default_namespace"]:
        dns_label(options["k8s_default_namespace"])
        if options["namespace"] not in (None, options["k8s_default_namespace"]):
            raise click.UsageError("--namespace and --k8s-default-namespace disagree")
