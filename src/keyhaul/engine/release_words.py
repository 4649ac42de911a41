"""What may be said of a release's pods. A chart can make anything of a secret."""

from keyhaul.build.charts.needs import Needs, needs_of_chart, needs_of_values
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.release import Release
from keyhaul.errors import KeyhaulError
from keyhaul.health.wait import causes_among
from keyhaul.health.words import Public, words_in
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.programs.threads import in_thread
from keyhaul.releases.plan import ReleasePlan
from keyhaul.yamlio.objects import leaves


def public_of(release: Release, inputs: Inputs, *, is_deployed: bool) -> Public:
    """It blocks. Unless it `is_deployed`, the objects may hold secrets that it no longer has."""
    known = inputs.decoy if inputs.has_secrets else inputs
    texts = [release.name, release.target_namespace]
    try:
        needs = needs_of_chart(inputs.chart.members) | needs_of_values(inputs.values)
        if is_deployed and not inputs.has_secrets and Needs.LOOKUP not in needs:
            return None
        if known:
            texts += [str(value) for _, value in leaves([known.values, *known.post_renderers])]
            texts += [
                data.decode(errors="replace")
                for name, data in known.chart.members.items()
                if name in ("Chart.yaml", "values.yaml") or name.startswith("templates/")
            ]
    except KeyhaulError:
        pass
    return words_in(texts)


async def pods_of_failure(
    client: Client, discovery: Discovery, release: Release, inputs: Inputs, plan: ReleasePlan
) -> list[str]:
    """helm says only which object it was waiting for. This is asked before a rollback takes the pods away."""

    async def public() -> Public:
        return await in_thread(lambda: public_of(release, inputs, is_deployed=True))

    return await causes_among(client, discovery, [*plan.objects, *plan.hooks], public)
