"""A Flux Kustomization as a unit."""

import copy
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from keyhaul.build.context import Context
from keyhaul.build.lookup import AwaitedError, Lookup
from keyhaul.build.place import Place
from keyhaul.build.problems import NotHonouredError
from keyhaul.build.redaction import redacted
from keyhaul.build.schema import read_spec
from keyhaul.build.sources.flux import FluxSource, open_source
from keyhaul.dialects.declaration import Declaration
from keyhaul.dialects.destinations import named_by_kubeconfig, refer_to
from keyhaul.dialects.flux.build import Built, build
from keyhaul.dialects.flux.spec import CommonMetadata, KustomizationSpec
from keyhaul.dialects.flux.variables import gather, substitute_in
from keyhaul.errors import InputError, KeyhaulError, LeftAloneError, NoKeyError, NotFollowedError
from keyhaul.masking.decoys import at, decoyed
from keyhaul.model import Manifest, Mask, ObjectId, is_left_alone, policy
from keyhaul.source.snapshot import Kind

_GIVEN_TO_KUSTOMIZE = at(
    *("patches.*.patch", "patchesStrategicMerge", "patchesJson6902.*.patch"),
    *("images.*.newName", "images.*.newTag", "images.*.digest"),
)


class FluxKustomization(Declaration):
    def __init__(self, manifest: Manifest, object_id: ObjectId) -> None:
        super().__init__(manifest, object_id)
        self._namespace = object_id.namespace
        self._built: Built | None = None
        self._suspended: tuple[ObjectId | None, ObjectId | None] = None, None

    @cached_property
    def _read(self) -> tuple[KustomizationSpec, list[str]]:
        return read_spec(self.manifest.body.get("spec"), KustomizationSpec, "Kustomization")

    def covers(self, context: Context, lookup: Lookup, path: str) -> bool:
        with suppress(KeyhaulError, AwaitedError):
            spec = self._read[0]
            if context.synced.resolve(spec.folder) == path and not spec.kube_config:
                return self._source(context, lookup, spec).root.files is context.synced
        return False

    def provisional(self) -> list[Manifest]:
        return self._built.unit.manifests if self._built else []

    def render(self, context: Context, lookup: Lookup) -> None:
        (spec, unknown), unit, body = self._read, self.unit, self.manifest.body
        unit.policy = spec.policy(self._namespace, policy(body, "prune") == "disabled" or is_left_alone(body))
        if default := self.standing.default_account:
            unit.policy = replace(unit.policy, service_account=default)
        self.standing.check()
        if spec.kube_config and not self.visits:
            refer_to(context, lookup, unit, named_by_kubeconfig(spec.kube_config, self._namespace))
            return
        if self._built is None:
            source = self._source(context, lookup, spec)
            unit.source = context.source_of(source.root.files)
            self._suspended = source.suspended, source.suspended_include
            if ignored := unknown + source.not_honoured:
                warning = NotHonouredError(f"not honoured: {', '.join(ignored)}")
                context.warnings.append(unit.blame(redacted(warning, self.manifest, context.files.redactor)))
            self._built = self._build(context, lookup, spec, source)
        if any(self._suspended):
            own, included = self._suspended
            unit.policy = replace(unit.policy, suspended_source=own, suspended_include=included)
        built = self._built
        unit.skipped = built.unit.skipped
        if built.unit.errors:
            unit.fail(*built.unit.errors)
            return
        # A Kustomization can take its variables from a Secret that it declares itself.
        itself = () if self.visits else self.provisional()
        gathered = gather(spec.post_build, self.manifest, self._namespace, lookup.with_more(itself))
        unit.manifests = built.unit.manifests
        substitute_in(context, unit, gathered.with_given(self.variables), built.used)
        if spec.common_metadata.labels or spec.common_metadata.annotations:
            unit.manifests = [self._with_metadata(each, spec.common_metadata) for each in unit.manifests]

    def _source(self, context: Context, lookup: Lookup, spec: KustomizationSpec) -> FluxSource:
        try:
            return open_source(context, lookup, spec.source_id(self._namespace))
        except NotFollowedError as error:
            error.key_path = error.key_path or ("spec", "sourceRef")
            raise

    def _build(self, context: Context, lookup: Lookup, spec: KustomizationSpec, source: FluxSource) -> Built:
        folder = source.root.follow(spec.folder)
        if folder.kind is None and "${" in spec.path and not lookup.cluster:
            raise LeftAloneError("it holds a variable that only the cluster has", key_path=("spec", "path"))
        if folder.kind is not Kind.FOLDER:
            raise InputError(f"the source has no folder {folder}", key_path=("spec", "path"))
        written = self.manifest.body["spec"]
        changed = decoyed(written, self.manifest.mask.below("spec"), _GIVEN_TO_KUSTOMIZE, is_spec=True)
        decoy = spec if changed == written else read_spec(changed, KustomizationSpec)[0]

        def build_in(own: Context) -> Built:
            return build(own, Place(own.files, folder.path, folder.remote), spec, decoy, source.ignore)

        context = context.reading(folder.files)
        built = build_in(context)
        if any(isinstance(error, NoKeyError) for error in built.unit.errors):
            if context.reads:  # it starts again or fails, so no file that stayed shut is passed over
                context.reads.missed_a_key = False
            if other := self._with_more_keys(context, lookup, spec, built.unit.errors):
                return build_in(other)
        return built

    def _with_more_keys(
        self, context: Context, lookup: Lookup, spec: KustomizationSpec, errors: list[KeyhaulError]
    ) -> Context | None:
        from keyhaul.build.sources.keys import with_keys_of

        keys, lent = spec.decryption.secret_ref, self.standing.withholding
        secret = ObjectId("", "Secret", self._namespace, keys.name) if keys else self.standing.age_secret
        entries = lookup.data(secret) if secret else None
        is_worth_another = bool(entries)
        if entries and not keys:  # Flux takes nothing else from --sops-age-secret
            entries = {name: data for name, data in entries.items() if name.endswith(".agekey")}
        elif lent and secret and not keys:  # the operator has that Secret's keys now
            lent, is_worth_another = lent._replace(lends_age=True), True
        if lent and (secret or lent.lends_age or lent.lends_services):
            is_unseen = _are_stand_ins(context, entries) if entries else bool(secret)
            context = context.withholding(lent._replace(has_unseen_keys=is_unseen), may_stand_in=True)
            is_worth_another |= context.loose_opener.stands_in
        if is_worth_another:
            return with_keys_of(context, secret, entries) if secret and entries else context
        for error in errors:
            if secret and isinstance(error, NoKeyError):
                error.details += (f"decryption.secretRef\t{lookup.missing(secret).message}",)
        return None

    def _with_metadata(self, manifest: Manifest, common: CommonMetadata) -> Manifest:
        metadata = copy.copy(manifest.body["metadata"])
        added = {"labels": common.labels, "annotations": common.annotations}
        for name, values in added.items():
            if not isinstance(metadata.get(name), dict | None):
                raise InputError("this must be a map", subject=str(manifest.id), key_path=("metadata", name))
            metadata |= {name: {**(metadata.get(name) or {}), **values}} if values else {}
        overwritten = (("metadata", name, key) for name, values in added.items() for key in values)
        mask = manifest.mask.without(*overwritten)
        for name, values in added.items():
            given = self.manifest.mask.below("spec", "commonMetadata", name)
            secret = frozenset((key,) for key in values if given.hides((key,)))
            mask |= Mask(secret, given.keys).under("metadata", name)
        return replace(manifest, body={**manifest.body, "metadata": metadata}, mask=mask)


def _are_stand_ins(context: Context, entries: dict[str, bytes]) -> bool:
    if not context.root.synced.opener.stands_in:
        return False
    from keyhaul.secrets.stand_in import holds_stand_in

    return holds_stand_in([data.decode("latin-1") for data in entries.values()])
