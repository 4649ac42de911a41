"""fluxd's flags, and the way in which Go's pflag spells them."""

import csv
import os
from collections.abc import Callable, Iterator
from typing import Any

import click

from keyhaul import __version__
from keyhaul.cli.options import duration, option, together
from keyhaul.durations import parse_go_duration

_IGNORED_SWITCHES = (
    *("git-ci-skip", "git-set-author", "k8s-in-cluster"),
    *("registry-disable-scanning", "registry-trace"),
)
# They serve image automation, its commits and Weave Cloud, or tune programs that keyhaul does not run.
_IGNORED_VALUES = (
    *("automation-interval", "connect", "docker-config", "rpc-timeout", "token"),
    *("git-ci-skip-message", "git-notes-ref", "git-signing-key", "k8s-verbosity", "kubernetes-kubectl"),
    *(f"memcached-{each}" for each in ("hostname", "port", "service", "timeout")),
    *(f"registry-{each}" for each in ("burst", "cache-expiry", "poll-interval", "require", "rps")),
    *(f"registry-{each}" for each in ("exclude-image", "include-image", "insecure-host", "use-labels")),
    *(f"registry-ecr-{each}" for each in ("exclude-id", "include-id", "region")),
    *(f"ssh-keygen-{each}" for each in ("bits", "dir", "format", "type")),
)
IGNORED = tuple(sorted((*_IGNORED_SWITCHES, *_IGNORED_VALUES)))
_SWITCHES = (
    *("git-readonly", "git-secret", "git-verify-signatures", "sops"),
    *("sync-garbage-collection", "sync-garbage-collection-dry"),
)
_VALUES = {
    "git-branch": "master",
    "git-email": "support@weave.works",
    "git-label": None,
    "git-sync-tag": "flux-sync",
    "git-user": "Weave Flux",
    "k8s-default-namespace": None,
    "k8s-secret-data-key": "identity",
    "k8s-secret-volume-mount-path": "/etc/fluxd/ssh",
    "kube-config": None,
}
_LISTS = {
    "git-path": (),
    "k8s-namespace-whitelist": (),
    "k8s-unsafe-exclude-resource": ("*metrics.k8s.io/*", "webhook.certmanager.k8s.io/*", "v1/Event"),
}
NAMES = (*IGNORED, *_SWITCHES, *_VALUES, *_LISTS, "sync-state", "sync-timeout")

_SHARED_DEFAULTS = {"git_poll_interval": "5m", "git_timeout": "20s", "k8s_secret_name": "flux-git-deploy"}
_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}
# fluxd's chart passes these empty, for "not set".
_MAY_BE_EMPTY = ("--git-verify-signatures-mode", "--listen-metrics", "--k8s-default-namespace", "--git-label")
_IN_PLACE_OF_ZERO = {
    "--git-poll-interval": "1s",
    "--sync-interval": "1s",
    "--git-timeout": "20s",
    "--sync-timeout": "1m",
}


def comma_separated(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return tuple(item for value in values for row in csv.reader([value], strict=True) for item in row)
    except csv.Error:
        raise click.BadParameter("this is not a comma-separated list") from None


fluxd_options: Callable[[Any], Any] = together(
    option("--git-url", metavar="URL", help="In place of SOURCE: take fluxd's flags, with its defaults."),
    *(option(f"--{name}", is_flag=True, hidden=True) for name in _SWITCHES),
    *(option(f"--{name}", default=default, hidden=True) for name, default in _VALUES.items()),
    *(
        option(f"--{name}", default=default, multiple=True, callback=comma_separated, hidden=True)
        for name, default in _LISTS.items()
    ),
    option("--sync-state", default="git", type=click.Choice(["git", "secret"]), hidden=True),
    option("--sync-timeout", default="1m", type=duration, hidden=True),
    *(click.option(f"--{name}", is_flag=True, hidden=True) for name in _IGNORED_SWITCHES),
    *(click.option(f"--{name}", hidden=True) for name in _IGNORED_VALUES),
    click.version_option(__version__, message="%(version)s", hidden=True),
)


class PflagCommand(click.Command):
    """Also reads --switch=true and --switch=false, and has fluxd's defaults when given --git-url."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {name: each for each in self.params if isinstance(each, click.Option) for name in each.opts}
        pairs = list(_pairs(args, options))
        is_fluxd = any(word == "--git-url" for word, _ in pairs) or bool(os.environ.get("KEYHAUL_GIT_URL"))
        if is_fluxd:
            ctx.default_map = dict(_SHARED_DEFAULTS)
        words, switches = [], {}
        for word, value in pairs:
            if word in options and options[word].is_flag:
                if value not in (None, *_BOOLEANS):
                    raise click.BadParameter("write true or false", ctx, options[word])
                switches[options[word].name] = _BOOLEANS[value or "true"]
                words.append(word)
            elif value is None:
                words.append(word)
            elif is_fluxd and word in _IN_PLACE_OF_ZERO and parse_go_duration(value) == 0:
                words += [word, _IN_PLACE_OF_ZERO[word]]
            elif value or word not in _MAY_BE_EMPTY:
                words += [word, value]
        rest = super().parse_args(ctx, words)
        ctx.params.update({name: is_on for name, is_on in switches.items() if name and name in ctx.params})
        return rest


def _pairs(args: list[str], options: dict[str, click.Option]) -> Iterator[tuple[str, str | None]]:
    """Each option with its value, and every other word with none."""
    words = iter(args)
    for word in words:
        name, equals, value = word.partition("=")
        if word == "--":
            yield from ((each, None) for each in (word, *words))
        elif name not in options:
            yield word, None
        elif equals:
            yield name, value
        else:
            yield name, None if options[name].is_flag else next(words, None)
