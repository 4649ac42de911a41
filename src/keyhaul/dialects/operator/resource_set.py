"""A ResourceSet: templates, and the inputs that fill them."""

import copy
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from keyhaul.build.checks import checked
from keyhaul.build.choices import Choices
from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.problems import UnreadVariablesError
from keyhaul.build.redaction import redacted
from keyhaul.build.schema import read_spec
from keyhaul.dialects.argo.inserted import with_secrets_as_chosen
from keyhaul.dialects.declaration import Declaration
from keyhaul.dialects.operator.combining import Provider, combined, find_providers
from keyhaul.dialects.operator.copies import Copies, is_complete
from keyhaul.dialects.operator.filling import Template, fill
from keyhaul.dialects.operator.policy import annotation
from keyhaul.dialects.operator.providers import NothingExportedError, exported_inputs
from keyhaul.dialects.operator.set_spec import SetSpec
from keyhaul.errors import InputError, KeyhaulError, KeyPath
from keyhaul.masking.decoys import at, decoyed
from keyhaul.masking.feed import Feed
from keyhaul.masking.witness import Witness
from keyhaul.masking.words import vouch
from keyhaul.model import NOTHING_SECRET, Manifest, Object, ObjectId, Skipped, dig
from keyhaul.model import policy as policy_of
from keyhaul.yamlio.objects import dump_values, dump_yaml, leaves, to_object
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect

_FILLED_IN = at(
    *("inputs", "commonMetadata", "resources", "resourcesTemplate"),
    *("steps.*.resources", "steps.*.resourcesTemplate"),
)
_DOCUMENT_START = re.compile(r"(?m)^---[ \t]*(?:#.*)?$")


class ResourceSet(Declaration):
    def __init__(self, manifest: Manifest, object_id: ObjectId) -> None:
        super().__init__(manifest, object_id)
        self._id = object_id
        self._built: list[Manifest] | None = None
        self._providers: list[Provider] = []

    def provisional(self) -> list[Manifest]:
        return self._built or []

    def render(self, context: Context, lookup: Lookup) -> None:
        unit, body, namespace = self.unit, self.manifest.body, self._id.namespace
        spec, unknown = read_spec(body.get("spec"), SetSpec, "ResourceSet")
        unit.policy = policy = spec.policy(body, namespace, self.standing.default_account)
        if unknown:  # with `resources` misspelt it would make nothing, and so prune all that it had made
            hint = "correct or remove it; the operator's CRD has no such field"
            raise InputError(f"unknown field: {', '.join(unknown)}", hint=hint)
        spec.check()
        if lookup.given_up:  # the next object that it needs may still come
            lookup = copy.copy(lookup)
            lookup.is_complete = False
        if self._built is None:
            names = (each.name for each in spec.inputs_from if each.name)
            self._providers = find_providers(context, lookup, namespace, names, policy.selectors)
            try:
                self._built = self._build(context, lookup, spec)
            except NothingExportedError as error:
                unit.policy = replace(policy, paused=policy.paused or error.message)
                return
        copies = Copies(context, lookup)
        unit.manifests = copies.resolve(self._built) if any(map(_takes_data, self._built)) else self._built
        # Every step but the last is waited for, even if the last has come to nothing.
        ends_early = bool(unit.manifests) and unit.manifests[-1].wave < len(spec.steps) - 1
        providers = frozenset(each.id for each in self._providers)
        unit.policy = replace(
            policy, providers=providers, wait=policy.wait or ends_early, sums_secrets=copies.sums_secrets
        )
        if copies.unread:
            sources = ", ".join(map(str, sorted(copies.unread)))
            message = f"nothing is copied or summed from {sources}, which is not in the repository"
            unread = UnreadVariablesError(message, hint="sync reads it from the cluster")
            unread.sources = sources
            self._warn(context, unread)

    def _warn(self, context: Context, warning: KeyhaulError) -> None:
        context.warnings.append(self.unit.blame(redacted(warning, self.manifest, context.files.redactor)))

    def _build(self, context: Context, lookup: Lookup, spec: SetSpec) -> list[Manifest]:
        feed, skipped = Feed(), list[Skipped]()

        def decoys() -> bytes:
            written, sets = self._gather(context, lookup, spec, Feed(gives_decoys=True))
            return dump_yaml(body for _, body in self._generate(context, written, sets, {}, [])).encode()

        try:
            written, sets = self._gather(context, lookup, spec, feed)
            secrets = self._secret_inputs(context, lookup, spec, sets) if feed.secrets else {}
            made = list(self._generate(context, written, sets, secrets, skipped))
            file, line = self.manifest.file, self.manifest.line
            is_unresolved = self.manifest.is_unresolved
            manifests = [
                checked(
                    context,
                    Manifest(body, file, line, NOTHING_SECRET, wave=step, is_unresolved=is_unresolved),
                )
                for step, body in made
            ]
        except KeyhaulError as error:
            if feed.secrets and not context.settings.shows_secrets:
                vouch(error, decoys)
            raise
        self.unit.skipped = skipped
        return Witness.of(decoys).masking(manifests, context.files.redactor) if feed.secrets else manifests

    def _gather(
        self, context: Context, lookup: Lookup, spec: SetSpec, feed: Feed
    ) -> tuple[Object, list[Object]]:
        """The spec as it is written, since a null has a meaning in a template. Then the sets of inputs."""
        written = self.manifest.body.get("spec") or {}
        written = feed.either(written, decoyed(written, self.manifest.mask.below("spec"), _FILLED_IN))
        own = [
            {key: value for key, value in each.items() if value is not None}
            for each in written.get("inputs") or ()
        ]
        exported = [
            (each.id, exported_inputs(context, lookup, each.id, each.body, each.manifest, feed))
            for each in self._providers
        ]
        return written, combined(spec.input_strategy, [(self._id, own), *exported])

    def _secret_inputs(
        self, context: Context, lookup: Lookup, spec: SetSpec, sets: list[Object]
    ) -> dict[int, dict[str, str]]:
        """For each set, by name, the texts that a decoy takes the place of."""
        with suppress(KeyhaulError):
            public = set(leaves(self._gather(context, lookup, spec, Feed(gives_decoys=True))[1]))
            secrets: dict[int, dict[str, str]] = {}
            for path, value in leaves(sets):
                if isinstance(value, str) and value.strip() and (path, value) not in public:
                    secrets.setdefault(int(path[0]), {})[".".join(map(str, path[1:]))] = value.rstrip("\n")
            return secrets
        return {}

    def _generate(
        self,
        context: Context,
        written: Object,
        sets: list[Object],
        secrets: Mapping[int, Mapping[str, str]],
        skipped: list[Skipped],
    ) -> Iterator[tuple[int, Object]]:
        """Each object with its step. Within a step, the first of a name counts."""
        if written.get("inputsFrom") and not sets:
            return
        templates, steps = list(_templates(written)), dict[tuple[str, ...], int]()
        rows = fill(context, [each for _, each in templates], sets or [{}])
        choices = Choices((self.manifest.body,), "the ResourceSet")
        for (step, template), row in zip(templates, rows, strict=True):
            is_single = template.path[-1] != "resourcesTemplate"
            for index, text in enumerate(row):
                if index in secrets:
                    documents = _DOCUMENT_START.split(text)
                    text = "\n---\n".join(
                        with_secrets_as_chosen(each, secrets[index], choices) for each in documents
                    )
                for body in self._objects(text, template.path, skipped):
                    # With no inputs, the operator heeds that annotation only in resourcesTemplate.
                    if annotation(body, "reconcile") == "disabled" and (sets or not is_single):
                        continue
                    key = _identity(body)
                    if key not in steps:
                        steps[key] = step
                        yield step, _with_metadata(body, written.get("commonMetadata"))
                    elif steps[key] != step:
                        name = "/".join(filter(None, key[1:]))
                        raise InputError(f"an earlier step has {name} too", key_path=template.path[:3])

    def _objects(self, text: str, path: KeyPath, skipped: list[Skipped]) -> Iterator[Object]:
        try:
            documents = _documents(text)
        except InputError:  # its words may quote an input
            hint = "an input that is not a plain word needs `| quote`, or `| toYaml | nindent`"
            raise InputError("it is not valid YAML once it is filled in", key_path=path, hint=hint) from None
        is_single = path[-1] != "resourcesTemplate"
        for document in documents:
            items = None if is_single else dig(document, "items")
            for body in items if isinstance(items, list) else [document]:
                if not dig(body, "kind"):
                    raise InputError("it gives something that has no kind", key_path=path)
                is_object = body.get("apiVersion") and dig(body, "metadata", "name")
                if is_single or (is_object and not str(body["apiVersion"]).startswith("kustomize.config.")):
                    yield body
                else:
                    reason = f"{self._id} makes a document that is no object with an apiVersion and a name"
                    skipped.append(Skipped(self.manifest.file, reason, surprising=True))


def _documents(text: str) -> list[Any]:
    """A label or annotation keeps its text. The operator drops them all if one reads as a number."""
    documents = [to_object(tree) for tree in parse_yaml(text, kubectl_dialect)]
    for index, document in enumerate(documents):
        for part in ("labels", "annotations"):
            marks = dig(document, "metadata", part)
            if isinstance(marks, dict) and any(isinstance(each, int | float) for each in marks.values()):
                as_text = to_object(list(parse_yaml(text, lambda plain: plain or None))[index])
                document["metadata"][part] = as_text["metadata"][part]
    return [each for each in documents if each is not None]


def _takes_data(manifest: Manifest) -> bool:
    return not is_complete(manifest) or "/checksumFrom" in str(manifest.body)


def _templates(written: Object) -> Iterator[tuple[int, Template]]:
    steps = written.get("steps")
    for number, step in enumerate(steps or [written]):
        where: KeyPath = ("spec", "steps", number) if steps else ("spec",)
        for index, each in enumerate(step.get("resources") or ()):
            # The operator fills in the YAML of a resource, so an input can be a number or a whole map.
            yield number, Template(dump_values(_sorted(each)), (*where, "resources", index))
        if text := step.get("resourcesTemplate"):
            yield number, Template(text, (*where, "resourcesTemplate"))


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return list(map(_sorted, value)) if isinstance(value, list) else value


def _identity(body: Object) -> tuple[str, ...]:
    names = (str(dig(body, "metadata", part) or "") for part in ("namespace", "name"))
    return str(body.get("apiVersion")).rpartition("/")[0], str(body["kind"]), *names


def _with_metadata(body: Object, common: Any) -> Object:
    for part in ("labels", "annotations"):
        if (added := dig(common, part)) and isinstance(body.get("metadata"), dict):
            own = body["metadata"].get(part) or {}
            if not isinstance(own, dict):
                raise InputError("this must be a map", key_path=("metadata", part))
            if policy_of(body, "prune") == "disabled":  # leave to prune, given to all, is not meant for it
                added = {key: value for key, value in added.items() if key != "keyhaul.dev/prune"}
            body["metadata"][part] = own | added
    return body
