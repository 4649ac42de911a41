"""An ApplicationSet as a unit that holds the Applications it generates."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from keyhaul.build.checks import checked
from keyhaul.build.choices import Choices
from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.problems import NotHonouredError
from keyhaul.build.schema import Spec, read_spec
from keyhaul.dialects.argo.generators import Generators
from keyhaul.dialects.argo.inserted import with_secrets_as_chosen
from keyhaul.dialects.argo.installation import PARAMETERS, config_of
from keyhaul.dialects.argo.policy import FINALIZER
from keyhaul.dialects.argo.repositories import Repositories
from keyhaul.dialects.argo.rollout import Strategy, in_steps
from keyhaul.dialects.argo.spec import merge_patch
from keyhaul.dialects.argo.templating import Templates
from keyhaul.dialects.declaration import Declaration
from keyhaul.dialects.helm.values import parse_values
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.masking.decoys import at
from keyhaul.masking.feed import Feed
from keyhaul.masking.witness import Witness
from keyhaul.masking.words import vouch
from keyhaul.model import NOTHING_SECRET, FixedDeclarations, Manifest, Mask, Object, Skipped, UnitPolicy, dig
from keyhaul.yamlio.objects import dump_yaml, leaves

_FILLED_IN = at(
    "template", "templatePatch", "generators.*.list", "generators.*.git.values", "generators.*.git.template"
)
_POLICY, _OVERRIDE = "applicationsetcontroller.policy", "applicationsetcontroller.enable.policy.override"
_SECRET_SOURCES = Mask(frozenset([("spec", "source"), ("spec", "sources")]))


class _SyncPolicy(Spec, frozen=True):
    preserve_resources_on_deletion: bool = False
    applications_sync: Literal["sync", "create-only", "create-update", "create-delete"] | None = None


class _Spec(Spec, frozen=True):
    generators: tuple[Object, ...]
    template: Object
    template_patch: str = ""
    go_template: bool = False
    go_template_options: tuple[str, ...] = ()
    sync_policy: _SyncPolicy = _SyncPolicy()
    strategy: Strategy = Strategy()


class ApplicationSet(Declaration):
    def render(self, context: Context, lookup: Lookup) -> None:
        written: Any = self.manifest.body.get("spec")
        spec, ignored = read_spec(written, _Spec, "ApplicationSet")
        allowed = _policy_in_force(context, spec.sync_policy.applications_sync)
        deletes = allowed in ("sync", "create-delete")
        self.unit.policy = UnitPolicy(
            prunes=deletes,
            prunes_when_removed=deletes and not spec.sync_policy.preserve_resources_on_deletion,
            fixes_declarations=allowed in ("create-only", "create-delete"),
        )
        project = str(dig(spec.template, "spec", "project") or "default")
        feed, repositories = Feed(), Repositories(context, lookup, "" if "{{" in project else project)

        def decoys() -> bytes:
            return dump_yaml(self._generate(context, repositories, Feed(gives_decoys=True), [], [])).encode()

        skipped: list[Skipped] = []
        try:
            bodies = self._generate(context, repositories, feed, ignored, skipped)
        except KeyhaulError as error:
            if feed.secrets and not context.settings.shows_secrets:
                vouch(error, decoys)
            raise
        manifests = [
            checked(context, replace(self.manifest, body=body, mask=NOTHING_SECRET, unsent=None))
            for body in bodies
        ]
        names = Counter(each.id.name for each in manifests)
        if twice := [name for name, count in names.items() if count > 1]:
            raise InputError(f"it generates two Applications called {twice[0]}")
        if feed.secrets:
            manifests = Witness.of(decoys).masking(manifests, context.files.redactor)
        if self.unit.policy.fixes_declarations:
            manifests = self._as_created(context, lookup, manifests, skipped)
        self.unit.manifests, self.unit.skipped = in_steps(manifests, spec.strategy), skipped
        if ignored:
            context.warnings.append(self.unit.blame(NotHonouredError(f"not honoured: {', '.join(ignored)}")))

    def _as_created(
        self, context: Context, lookup: Lookup, generated: list[Manifest], skipped: list[Skipped]
    ) -> list[Manifest]:
        """From the inventory. On a takeover it has none, and Argo CD's own object counts."""
        known, manifests = context.ask(_fixed_declarations, self.unit.name), []
        for new in generated:
            body, mask = known.get(new.id.name) or (new.body, new.mask)
            if new.id.name not in known and lookup.cluster:
                live = lookup.cluster(new.placed(lookup.default_namespace))
                if live and live.get("spec") != body["spec"]:
                    body, mask = body | {"spec": live.get("spec")}, mask and _SECRET_SOURCES | mask
            if body != new.body:
                reason = f"{new.id} stays as it was created, because its ApplicationSet may not update it"
                skipped.append(Skipped(new.file, reason))
            manifests.append(replace(new, body=body, mask=mask))
        return manifests

    def _generate(
        self,
        context: Context,
        repositories: Repositories,
        feed: Feed,
        ignored: list[str],
        skipped: list[Skipped],
    ) -> list[Object]:
        written, spec, templates = self._fed(context, feed)
        generators, bodies = Generators(repositories, templates, feed, ignored, skipped), []
        for index, generator in enumerate(spec.generators):
            with repositories.awaiting_credentials():
                sets, override = generators.run(generator, f"spec.generators[{index}]")
            template = _overridden(written["template"], override)
            rows = templates.fill([template, spec.template_patch], sets)
            is_secret = feed.secrets and not feed.gives_decoys
            public = self._public_parameters(context, repositories, index) if is_secret else None
            for parameters, row in zip(sets, rows, strict=True):
                secrets = {} if public is None else _texts(parameters, unless=public)
                choices = Choices((self.manifest.body,), "the ApplicationSet")
                filled, patch = (
                    (with_secrets_as_chosen(each, secrets, choices) for each in row) if secrets else row
                )
                bodies.append(self._application(spec, filled, patch))
        return bodies

    def _fed(self, context: Context, feed: Feed) -> tuple[Object, _Spec, Templates]:
        written = feed.fields(self.manifest.body["spec"], self.manifest.mask.below("spec"), _FILLED_IN)
        spec, _ = read_spec(written, _Spec)
        return (
            written,
            spec,
            Templates(context, spec.go_template, "missingkey=error" in spec.go_template_options),
        )

    def _public_parameters(
        self, context: Context, repositories: Repositories, index: int
    ) -> set[tuple[str, str]]:
        """Those that the generator gives for decoys too."""
        feed = Feed(gives_decoys=True)
        with suppress(KeyhaulError):
            _, spec, templates = self._fed(context, feed)
            sets, _ = Generators(repositories, templates, feed, [], []).run(spec.generators[index], "")
            return {each for parameters in sets for each in _texts(parameters, unless=set()).items()}
        return set()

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
        api_version = self.manifest.body["apiVersion"]
        return {
            "apiVersion": api_version,
            "kind": "Application",
            "metadata": metadata,
            "spec": filled.get("spec"),
        }


def _policy_in_force(context: Context, own: str | None) -> str:
    """Where the controller has a policy, a set has a say only if that may be overridden."""
    parameters = config_of(context, PARAMETERS)
    general = parameters.get(_POLICY, "")
    if general not in ("", "sync", "create-only", "create-update", "create-delete"):
        raise InputError(f"{_POLICY} in {PARAMETERS} is no policy that Argo CD has")
    may_override = parameters.get(_OVERRIDE, str(not general)).lower() == "true"
    return (may_override and own) or general or "sync"


def _fixed_declarations(context: Context, name: str) -> FixedDeclarations:
    ask = context.settings.fixed_declarations
    return ask(name) if ask else {}


def _texts(parameters: Object, unless: set[tuple[str, str]]) -> dict[str, str]:
    named = ((".".join(map(str, path)), value) for path, value in leaves(parameters))
    return {
        name: text for name, text in named if text and isinstance(text, str) and (name, text) not in unless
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
