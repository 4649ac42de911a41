"""An ApplicationSet as a unit that holds the Applications it generates."""

from dataclasses import replace
from typing import Any

from keyhaul.dialects.argo.build import trace_of
from keyhaul.dialects.argo.generators import Generators
from keyhaul.dialects.argo.policy import FINALIZER
from keyhaul.dialects.argo.repositories import Repositories
from keyhaul.dialects.argo.spec import merge_patch
from keyhaul.dialects.argo.templating import Templates
from keyhaul.dialects.declaration import Declaration
from keyhaul.errors import InputError
from keyhaul.helm.values import parse_values
from keyhaul.model import Manifest, Object, UnitPolicy, dig
from keyhaul.render.checks import checked
from keyhaul.render.context import Context
from keyhaul.render.lookup import Lookup
from keyhaul.render.problems import NotHonouredError
from keyhaul.render.schema import Spec, read_spec


class _SyncPolicy(Spec, frozen=True):
    preserve_resources_on_deletion: bool = False
    applications_sync: str = "sync"


class _Spec(Spec, frozen=True):
    generators: tuple[Object, ...]
    template: Object
    template_patch: str = ""
    go_template: bool = False
    go_template_options: tuple[str, ...] = ()
    sync_policy: _SyncPolicy = _SyncPolicy()


class ApplicationSet(Declaration):
    def render(self, context: Context, lookup: Lookup) -> None:
        written: Any = self.manifest.body.get("spec")
        spec, ignored = read_spec(written, _Spec)
        self.unit.policy = UnitPolicy(prunes_when_removed=not spec.sync_policy.preserve_resources_on_deletion)
        ignored += ["spec.syncPolicy.applicationsSync"] * (spec.sync_policy.applications_sync != "sync")
        trace = trace_of(context, self.manifest)
        templates = Templates(
            context, trace, spec.go_template, "missingkey=error" in spec.go_template_options
        )
        repositories = Repositories(context, lookup)
        generators = Generators(repositories, templates, ignored)
        generated: dict[str, Manifest] = {}
        for index, generator in enumerate(spec.generators):
            with repositories.awaiting_credentials():
                sets, override = generators.run(generator, f"spec.generators[{index}]")
            template = _overridden(written["template"], override)
            for filled, patch in templates.fill([template, spec.template_patch], sets):
                body = self._application(spec, filled, patch)
                manifest = checked(
                    context, replace(self.manifest, body=body, is_secret=trace.is_secret, unsent=None)
                )
                if generated.setdefault(manifest.id.name, manifest) is not manifest:
                    raise InputError(f"it generates two Applications called {manifest.id.name}")
        self.unit.manifests = list(generated.values())
        if ignored:
            context.warnings.append(self.unit.blame(NotHonouredError(f"not honoured: {', '.join(ignored)}")))

    def _application(self, spec: _Spec, filled: Object, patch: str) -> Object:
        deletes = not spec.sync_policy.preserve_resources_on_deletion
        if deletes and not dig(filled, "metadata", "finalizers"):
            filled = merge_patch(filled, {"metadata": {"finalizers": [FINALIZER]}})
        filled = _patched(filled, patch)
        if not dig(filled, "metadata", "name"):
            raise InputError("it gives an Application no name", key_path=("spec", "template"))
        metadata = dict(filled["metadata"])
        if namespace := self.manifest.id.namespace:
            metadata["namespace"] = namespace
        else:
            metadata.pop("namespace", None)
        if spec.sync_policy.applications_sync in ("create-only", "create-update"):
            metadata.pop("finalizers", None)  # Argo CD would never delete these Applications
        api_version = self.manifest.body["apiVersion"]
        return {
            "apiVersion": api_version,
            "kind": "Application",
            "metadata": metadata,
            "spec": filled.get("spec"),
        }


def _overridden(template: Any, override: Any) -> Any:
    """A generator's template must repeat the required fields, so an empty one overrides nothing.

    Helm values are one field, and are not merged.
    """
    if isinstance(template, dict) and isinstance(override, dict):
        return template | {
            key: value if key == "valuesObject" else _overridden(template.get(key), value)
            for key, value in override.items()
        }
    return override or template


def _patched(filled: Object, patch: str) -> Object:
    if not patch:
        return filled
    try:
        changes = parse_values(patch)
    except InputError as error:
        raise InputError(
            f"it gives no valid patch: {error.message}", key_path=("spec", "templatePatch")
        ) from None
    if isinstance(changes.get("spec"), dict):
        changes["spec"].pop("project", None)
    # An empty `spec:`, left by a condition that was false, changes nothing.
    patched: Object = merge_patch(filled, {key: value for key, value in changes.items() if value is not None})
    return patched
