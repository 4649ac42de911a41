"""An ApplicationSet as a unit that holds the Applications it generates."""

import re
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
from keyhaul.dialects.argo.inserted import with_secrets_as_chosen
from keyhaul.dialects.argo.installation import PARAMETERS, config_of
from keyhaul.dialects.argo.policy import FINALIZER
from keyhaul.dialects.argo.repositories import Repositories
from keyhaul.dialects.argo.rollout import Strategy, in_steps
from keyhaul.dialects.argo.sets.edits import IgnoredDifferences, PreservedFields, with_edits
from keyhaul.dialects.argo.sets.generators import generated, is_filled_in
from keyhaul.dialects.argo.sets.patching import overridden, patched
from keyhaul.dialects.argo.sets.run import Notes, Run, Surroundings
from keyhaul.dialects.argo.sets.templating import Templates, on_missing_key
from keyhaul.dialects.argo.spec import merge_patch
from keyhaul.dialects.declaration import Declaration
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.masking.feed import Feed
from keyhaul.masking.witness import Witness
from keyhaul.masking.words import vouch
from keyhaul.model import NOTHING_SECRET, FixedDeclarations, Manifest, Mask, Object, Skipped, UnitPolicy, dig
from keyhaul.yamlio.objects import dump_yaml, leaves

_POLICY, _OVERRIDE = "applicationsetcontroller.policy", "applicationsetcontroller.enable.policy.override"
_NAME = re.compile(r"(?!.{254})[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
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
    ignore_application_differences: tuple[IgnoredDifferences, ...] = ()
    preserved_fields: PreservedFields = PreservedFields()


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
        project = "" if "{{" in project else project
        namespace = self.manifest.placed(lookup.default_namespace).namespace
        around = Surroundings(context, lookup, namespace, project, Repositories(context, lookup, project))
        feed, notes = Feed(), Notes(ignored)

        def decoys() -> bytes:
            return dump_yaml(self._generate(around, Feed(gives_decoys=True), Notes())).encode()

        try:
            bodies = self._generate(around, feed, notes)
        except KeyhaulError as error:
            if feed.secrets and not context.settings.shows_secrets:
                vouch(error, decoys)
            raise
        manifests = [
            checked(context, replace(self.manifest, body=body, mask=NOTHING_SECRET, unsent=None))
            for body in bodies
        ]
        _check_names(manifests, feed)
        names = Counter(each.id.name for each in manifests)
        if twice := [name for name, count in names.items() if count > 1]:
            raise InputError(f"it generates two Applications called {twice[0]}")
        if feed.secrets:
            manifests = Witness.of(decoys).masking(manifests, context.files.redactor)
        self.unit.policy = replace(self.unit.policy, allows_empty=notes.may_be_empty)
        skipped = list(dict.fromkeys(notes.skipped))
        if notes.lacks_live_clusters and not notes.doubts:
            reason = f"{self.unit.name} has no Applications for cluster Secrets that only a cluster has"
            skipped.append(Skipped(self.manifest.file, reason))
        for doubt in dict.fromkeys(notes.doubts):
            reason = f"{self.unit.name} may lack Applications, and removes none: {doubt}"
            skipped.append(Skipped(self.manifest.file, reason, bool(context.settings.cluster), doubtful=True))
        rules, preserved = spec.ignore_application_differences, spec.preserved_fields
        manifests = [with_edits(lookup, each, rules, preserved, skipped) for each in manifests]
        if self.unit.policy.fixes_declarations:
            manifests = self._as_created(context, lookup, manifests, skipped)
        self.unit.manifests, self.unit.skipped = in_steps(manifests, spec.strategy), skipped
        if ignored:
            warning = NotHonouredError(f"not honoured: {', '.join(dict.fromkeys(ignored))}")
            context.warnings.append(self.unit.blame(warning))

    def _as_created(
        self, context: Context, lookup: Lookup, applications: list[Manifest], skipped: list[Skipped]
    ) -> list[Manifest]:
        """From the inventory. On a takeover it has none, and Argo CD's own object counts."""
        known, manifests = context.ask(_fixed_declarations, self.unit.name), []
        for new in applications:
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

    def _generate(self, around: Surroundings, feed: Feed, notes: Notes) -> list[Object]:
        spec, run = self._fed(around, feed, notes)
        choices, bodies = Choices((self.manifest.body,), "the ApplicationSet"), []
        for index, generator in enumerate(spec.generators):
            for sets, override in generated(run, generator, f"spec.generators[{index}]"):
                template = overridden(spec.template, override)
                rows = run.templates.fill([template, spec.template_patch], sets)
                is_secret = feed.secrets and not feed.gives_decoys
                public = self._public_parameters(around, index) if is_secret else None
                for parameters, row in zip(sets, rows, strict=True):
                    secrets = {} if public is None else _texts(parameters, unless=public)
                    filled, patch = (
                        (with_secrets_as_chosen(each, secrets, choices) for each in row) if secrets else row
                    )
                    bodies.append(self._application(spec, filled, patch, has_parameters=bool(parameters)))
        return bodies

    def _fed(self, around: Surroundings, feed: Feed, notes: Notes) -> tuple[_Spec, Run]:
        written = feed.fields(self.manifest.body["spec"], self.manifest.mask.below("spec"), is_filled_in)
        spec, _ = read_spec(written, _Spec)
        options = spec.go_template_options if spec.go_template else ()
        templates = Templates(around.context, spec.go_template, on_missing_key(options))
        return spec, Run(around, templates, feed, notes)

    def _public_parameters(self, around: Surroundings, index: int) -> set[tuple[str, str]]:
        """Those that the generator gives for decoys too."""
        with suppress(KeyhaulError):
            spec, run = self._fed(around, Feed(gives_decoys=True), Notes())
            sets = (each for some, _ in generated(run, spec.generators[index], "") for each in some)
            return {each for parameters in sets for each in _texts(parameters, unless=set()).items()}
        return set()

    def _application(self, spec: _Spec, filled: Object, patch: str, *, has_parameters: bool) -> Object:
        # Argo CD adds its finalizer as it fills parameters in.
        deletes = has_parameters and not spec.sync_policy.preserve_resources_on_deletion
        if deletes and not dig(filled, "metadata", "finalizers"):
            filled = merge_patch(filled, {"metadata": {"finalizers": [FINALIZER]}})
        filled = patched(filled, patch)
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


def _check_names(applications: list[Manifest], feed: Feed) -> None:
    """No server sees them here. One that a lost parameter has misnamed would replace the true one."""
    for name in (each.id.name for each in applications if not _NAME.fullmatch(each.id.name)):
        from keyhaul.secrets.stand_in import holds_stand_in

        if feed.lacks_a_file or holds_stand_in(name):  # with no key, its true name is not known
            continue
        shown = "" if feed.secrets else f": {name[:300]}"
        raise InputError(
            f"it gives an Application a name that Kubernetes does not allow{shown}",
            key_path=("spec", "template", "metadata", "name"),
            hint="see that each generator gives the parameters in it; `normalize` makes a name of any text",
        )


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
