"""The options and steps that `render` and `sync` share."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click

from keyhaul.api.arguments import VARIABLE_NAME
from keyhaul.api.caller import Caller
from keyhaul.api.request import Request
from keyhaul.cli.fleet import fleet_options
from keyhaul.cli.options import (
    CommandLine,
    dns_label,
    duration,
    option,
    together,
)


def _variable(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(f"({VARIABLE_NAME})=(.*)", text, re.DOTALL)):
        raise click.BadParameter("write NAME=VALUE, with letters, digits and _ in the name")
    return match[1], match[2]


def _local_source(text: str) -> tuple[str, Path]:
    name, _, folder = text.partition("=")
    if not name or not folder or not Path(folder).is_dir():
        raise click.BadParameter("write NAME=DIR or URL=DIR, with a folder that exists")
    return name, Path(folder)


def _account(text: str) -> str:
    if not re.fullmatch(r"(?:[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?)?", text):
        raise click.BadParameter(f"{text!r} is not the name of a ServiceAccount")
    return text


def _grant(text: str) -> str:
    if not re.fullmatch(r"[-a-z0-9]+|(?:[A-Za-z]+/)?[-a-z0-9]+/[-a-z0-9.]+", text):
        raise click.BadParameter("write NAMESPACE, or a source as NAMESPACE/NAME or KIND/NAMESPACE/NAME")
    return text


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise click.BadParameter("write NAME=VALUE")
    return name, value


def _pairs(*names: str, help: str, value: str = "VALUE") -> Callable[[Any], Any]:
    return option(*names, multiple=True, type=_pair, metavar=f"NAME={value}", help=f"{help} Repeatable.")


_path_options: Callable[[Any], Any] = together(
    option("--release-name", metavar="NAME", help="For a path that is a chart. The default is its name."),
    option(
        "--values",
        "values_files",
        multiple=True,
        metavar="FILE",
        help="Its values, from its folder or, after a /, from the source's root. Repeatable.",
    ),
    _pairs("--set", "set_values", help="One of its values, as in helm."),
    _pairs("--set-string", help="The same, always as a string."),
    option("--jsonnet", is_flag=True, help="Evaluate a path's Jsonnet even beside other manifests."),
    option("--jsonnet-recurse", is_flag=True, help="And that of the folders below it."),
    option("--jsonnet-lib", multiple=True, metavar="DIR", help="A library inside the source. Repeatable."),
    _pairs("--jsonnet-ext-str", help="A string for std.extVar."),
    _pairs("--jsonnet-ext-code", value="CODE", help="Code for std.extVar."),
    _pairs("--jsonnet-tla-str", help="A string as a top-level argument."),
    _pairs("--jsonnet-tla-code", value="CODE", help="Code as a top-level argument."),
)

build_options: Callable[[Any], Any] = together(
    option("--offline", is_flag=True, help="Fetch no remote base or chart; a unit that needs one fails."),
    option(
        "--helm-releases",
        default="native",
        type=click.Choice(["native", "delegate"]),
        help="Install them with helm, or leave them to the controller in the cluster.",
    ),
    option("--no-follow", is_flag=True, help="Leave Flux and Argo CD objects to the cluster's controllers."),
    option(
        "--var",
        "variables",
        multiple=True,
        type=_variable,
        metavar="NAME=VALUE",
        help="A substitution variable for the root unit. Repeatable.",
    ),
    option(
        "--allow-undefined-vars",
        is_flag=True,
        help="Substitute nothing for an undefined variable, as Flux did before 2.9.",
    ),
    option(
        "--source",
        "local_sources",
        multiple=True,
        type=_local_source,
        metavar="NAME_OR_URL=DIR",
        help="Read a folder in place of another repository. Repeatable.",
    ),
    _path_options,
    option("--manifest-generation", is_flag=True, help="Run .flux.yaml's commands and Argo CD's plugins."),
    option(
        "--build-timeout", default="5m", type=duration, metavar="DURATION", help="For each build or command."
    ),
    option(
        "--default-service-account",
        type=_account,
        metavar="NAME",
        help="For Kustomizations and HelmReleases that name none.",
    ),
    option("--no-cross-namespace-refs", is_flag=True, help="Refuse a source in another namespace."),
    option("--no-remote-bases", is_flag=True, help="Refuse a kustomization's remote bases and files."),
    option(
        "--share-keys-with",
        multiple=True,
        type=_grant,
        metavar="NAMESPACE[/SOURCE]",
        help="Let your keys open a tenant's own repository. Repeatable.",
    ),
    fleet_options,
)

namespace_option: Callable[[Any], Any] = option(
    "-n",
    "--namespace",
    default="default",
    type=dns_label,
    metavar="NAME",
    help="For releases and units that name none.",
)
lift_lockdown_option: Callable[[Any], Any] = option(
    "--lift-lockdown", is_flag=True, help="Drop the lockdown that this sync only remembers."
)
no_keys_option: Callable[[Any], Any] = option(
    "--no-keys", is_flag=True, help="Try no key, not even those of the environment."
)


@dataclass(frozen=True, repr=False)
class RenderRequest(Request):
    """Made from `source_options`, `key_options` and `build_options`."""

    verbose: bool = False
    caller: Caller = field(default_factory=CommandLine)


def take_request(options: dict[str, Any]) -> RenderRequest:
    names = RenderRequest.__dataclass_fields__.keys() - {"caller", "signatures", "lift_lockdown"}
    return RenderRequest(**{name: options.pop(name) for name in names})


def take_cluster_request(options: dict[str, Any]) -> RenderRequest:
    """With `signature_options` and `lift_lockdown_option`."""
    from keyhaul.cli.signatures import take_signatures

    signatures, lifts = take_signatures(options), options.pop("lift_lockdown")
    return replace(take_request(options), signatures=signatures, lift_lockdown=lifts)
