import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from keyhaul.agent.settings import (
    AgentSettings,
    IdentitySettings,
    ListenAddress,
    NotifySettings,
    WebSettings,
    deploy_key_secret,
)
from keyhaul.apply.fluxd_marks import possible_fluxd
from keyhaul.cli.committing import committing_options, take_image_settings
from keyhaul.cli.fluxd import FluxdCommand, fluxd_options, fluxd_settings, refuse_fluxd_flags
from keyhaul.cli.identity import secret_name_option
from keyhaul.cli.options import dns_label, duration, key_seconds, option
from keyhaul.cli.pflag import comma_separated
from keyhaul.cli.rendering import take_request
from keyhaul.cli.signatures import take_signatures
from keyhaul.cli.sync import sync_options
from keyhaul.state.settings import SyncName, SyncSettings

_SYNC_FIELDS = (
    "namespace",
    "dry_run",
    "prune",
    "allow_mass_prune",
    "adopt",
    "lift_lockdown",
    "wait",
    "roll",
    "timeout",
)


def _address(text: str | ListenAddress) -> ListenAddress:
    if isinstance(text, ListenAddress):
        return text
    match = re.fullmatch(r"(?:\[([^\[\]\s]+)\]|([^:\[\]\s/]*)):([0-9]{1,5})", text)
    if not match or int(match[3]) > 65535:
        raise click.BadParameter(f"{text!r} is not HOST:PORT, such as 127.0.0.1:3030, [::1]:3030 or :3030")
    return ListenAddress(match[1] or match[2], int(match[3]))


def _listener(*names: str, **settings: Any) -> Callable[[Any], Any]:
    return option(*names, type=_address, metavar="HOST:PORT", **settings)


def _file(name: str, help: str) -> Callable[[Any], Any]:
    return option(name, type=click.Path(path_type=Path, dir_okay=False), help=help)


def _list(name: str, metavar: str, help: str) -> Callable[[Any], Any]:
    return option(name, multiple=True, callback=comma_separated, metavar=metavar, help=f"{help} Repeatable.")


@click.command(cls=FluxdCommand)
@sync_options
@option("--git-poll-interval", default="1m", type=duration, metavar="DURATION", help="Between fetches.")
@option("--sync-interval", default="5m", type=duration, metavar="DURATION", help="Between checks for drift.")
@_list("--k8s-allow-namespace", "NAME", "Leave every other namespace alone.")
@_listener("-l", "--listen", default="127.0.0.1:3030", help="For the status page, and the two below.")
@_listener("--listen-metrics", help="For /metrics.")
@_listener("--listen-webhooks", help="For push webhooks.")
@_file("--webhook-secret-file", "The secret that push webhooks must prove.")
@_file("--notify-url-file", "A URL to tell of failure and recovery.")
@_file("--slack-url-file", "The same, for Slack.")
@option("--log-format", default="fmt", type=click.Choice(["fmt", "json"]), help="The format of the log.")
@secret_name_option
@_file("--known-hosts", "The SSH host keys to trust.")
@option("--git-credentials", type=click.Path(path_type=Path), metavar="DIR", help="A mounted Git Secret.")
@committing_options
@fluxd_options
def run(**options: Any) -> None:
    """Keep the cluster equal to SOURCE, until stopped.

    SOURCE is a folder (default .), a Git URL or an oci:// address. With --git-url in its place, the flags
    of Flux v1's fluxd are accepted too; docs/moving.md lists them.
    """
    if options["git_url"] is None:
        refuse_fluxd_flags()
        settings = _settings(options)
    else:
        settings = fluxd_settings(options, _settings)

    from keyhaul.agent.lifecycle import run_agent

    run_agent(settings)


def _settings(options: dict[str, Any]) -> AgentSettings:
    request, name = take_request(dict(options)), SyncName(options["name"], options["state_namespace"])
    return AgentSettings(
        source=request.source,
        ref=request.ref,
        paths=request.paths,
        keys=request.keys,
        key_seconds=key_seconds(),
        ignore_mac=request.sops_ignore_mac,
        follows=not request.no_follow,
        render=request.settings,
        sync=SyncSettings(
            name,
            delegate_releases=request.delegates_releases,
            is_automatic=True,
            fluxd=possible_fluxd(request.source, request.ref, request.paths),
            allowed_namespaces=frozenset(map(dns_label, options["k8s_allow_namespace"])),
            **{field: options[field] for field in _SYNC_FIELDS},
        ),
        kubeconfig=options["kubeconfig"],
        context=options["context"],
        poll_seconds=options["git_poll_interval"],
        interval_seconds=options["sync_interval"],
        identity=IdentitySettings(
            options["k8s_secret_name"] or deploy_key_secret(name),
            name.state_namespace,
            known_hosts=options["known_hosts"],
            credentials=options["git_credentials"],
        ),
        signatures=take_signatures(dict(options), "none"),
        images=take_image_settings(options, request.settings.fetch_seconds),
        web=WebSettings(
            options["listen"],
            options["listen_metrics"],
            options["listen_webhooks"],
            options["webhook_secret_file"],
        ),
        notify=NotifySettings(options["notify_url_file"], options["slack_url_file"]),
        log_format=options["log_format"],
        verbose=request.verbose,
    )
