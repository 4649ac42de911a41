"""Chooses the plugin of a source: by its name, or else the first that claims its folder."""

from keyhaul.build.context import Context
from keyhaul.build.place import Place
from keyhaul.build.problems import GenerationOffError
from keyhaul.dialects.argo.build import ApplicationBuild, FedSource
from keyhaul.dialects.argo.plugins.definitions import Definition, plugins_of
from keyhaul.dialects.argo.plugins.discovery import claims
from keyhaul.dialects.argo.spec import Source
from keyhaul.errors import InputError

_TRUST = "pass it if you trust everyone who can push"


def plugin_for(
    context: Context, build: ApplicationBuild, source: Source, fed: FedSource, folder: Place
) -> Definition | None:
    """Unless keyhaul stands in for the result, it has leave to run."""

    def is_claimed_by(plugin: Definition) -> bool:
        if (verdict := claims(plugin.spec.discover, folder)) is not None:
            return verdict
        hint = f"{_TRUST}; or give the plugin a rule with fileName or glob, which needs no command"
        _require_leave(context, plugin, "a command of the plugin {} says whether it is for this source", hint)
        from keyhaul.dialects.argo.plugins.commands import Commands

        return Commands(context, build, plugin, fed, folder).discover()

    name = source.plugin.name if source.plugin else ""
    for plugin in plugins_of(context):
        has_rule, needs_no_command = plugin.spec.discover.is_defined, plugin.is_keyhaul or plugin.only_builds
        if not (plugin.name == name if name else has_rule):
            continue
        if needs_no_command:
            if name or (source.plugin and claims(plugin.spec.discover, folder) is not False):
                return plugin
        elif name or is_claimed_by(plugin):
            _require_leave(context, plugin, "it uses the plugin {}", _TRUST)
            if name and has_rule and not is_claimed_by(plugin):
                raise InputError(f"the rule in `discover` of the plugin {name} does not match {folder}")
            return plugin
    return None


def _require_leave(context: Context, plugin: Definition, what: str, hint: str) -> None:
    if plugin.is_secret:
        raise InputError(
            "the definition of its plugin is encrypted, and keyhaul puts no secret in an argument list",
            hint="keep that ConfigMap in clear, and give secrets in the Application's plugin.env",
        )
    if not context.settings.manifest_generation:
        raise GenerationOffError(
            f"{what.format(plugin.name)}, and keyhaul runs code from a repository only with "
            "--manifest-generation",
            hint=hint,
        )
