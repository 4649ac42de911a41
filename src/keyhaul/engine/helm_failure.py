"""Keeps what a chart has made of a secret out of helm's error. Only now does a sync need a witness."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from keyhaul.apply.denials import after_denial, holds_secrets, is_denial, said_of_decoys
from keyhaul.build.context import Context
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.program import HelmError
from keyhaul.dialects.helm.release import Release
from keyhaul.dialects.helm.template import Templating
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.masking.witness import Witness
from keyhaul.masking.words import WITHHELD, names_a_template
from keyhaul.model import NOTHING_SECRET, Manifest, Object
from keyhaul.programs.threads import in_thread
from keyhaul.releases.history import objects_in, objects_of
from keyhaul.releases.plan import ReleasePlan, as_applied
from keyhaul.yamlio.objects import leaves, scalar_text

_MOST_DRY_RUNS = 10


@dataclass(frozen=True, repr=False)
class HelmFailure:
    context: Context
    client: Client
    discovery: Discovery
    release: Release
    inputs: Inputs
    stored: Object | None
    """Helm's record of the revision that was to be replaced. An error may quote that too."""

    async def mask(self, error: HelmError, plan: ReleasePlan | None) -> None:
        try:
            manifests = await in_thread(lambda: self._mask(error, plan))
        except KeyhaulError:
            error.details = (WITHHELD,)
            return
        named = [each for each in manifests if holds_secrets(each) and each.id.name in error.said]
        if is_denial(error.details) and (doubted := named or list(filter(holds_secrets, manifests))):
            harmless: list[str] = []
            for manifest in doubted[:_MOST_DRY_RUNS]:
                object_id = self.discovery.place(manifest.id, self.release.target_namespace)
                body = as_applied(self.release, object_id, manifest.body)
                harmless += (await said_of_decoys(self.client, self.discovery, object_id, body, manifest))[0]
            error.details = after_denial(error.details, harmless)

    def _mask(self, error: HelmError, plan: ReleasePlan | None) -> list[Manifest]:
        """Returns the objects that helm was applying, with their masks."""
        release, inputs, redactor = self.release, self.inputs, self.client.transport.redactor
        flags = ["--is-upgrade"] * bool(self.stored)
        chart = Templating(self.context, release.name, release.target_namespace, inputs, *flags)
        is_plain = not (inputs.has_secrets or chart.looks_up)
        bodies = [*plan.written.values(), *(each.body for each in plan.hooks.values())] if plan else None
        if bodies is None and not is_plain and not names_a_template(error.words):
            with suppress(HelmError):
                bodies = objects_in(chart.offline(inputs))
        if bodies is None and not is_plain:  # it came from the chart, and not from the server
            chart.vouch(error)
            return []
        manifests = _manifests(bodies or [])
        witness = Witness(bodies or []) if is_plain else chart.witness()
        manifests = witness.masking(manifests, redactor)
        if bodies is not None:
            witness.masking(_manifests(objects_of(self.stored or {})), redactor)
        redactor.learn(self._secret_values)
        error.scrub(redactor, [*release.stored_id, release.target_namespace])
        return manifests

    def _secret_values(self) -> Iterator[str]:
        """The repository no longer has those of the last revision."""
        yield from (scalar_text(value) for _, value in self.inputs.secret_values() if value is not None)
        public = self.inputs.decoy if self.inputs.has_secrets else self.inputs
        current = dict(leaves(public.values)) if public else {}
        for path, value in leaves((self.stored or {}).get("config")):
            if isinstance(value, str) and current.get(path) != value:
                yield value


def _manifests(bodies: list[Object]) -> list[Manifest]:
    return [Manifest(each, "", None, NOTHING_SECRET) for each in bodies]
