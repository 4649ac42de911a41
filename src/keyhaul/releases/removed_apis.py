"""helm stops at a stored revision that names an API which has gone. So it is shown one that does not."""

from collections.abc import Iterable

from keyhaul.apply.view import ClusterView
from keyhaul.dialects.helm.carrier import with_lists_of
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.gateway import GatewayAnswer, Relayed, Rule
from keyhaul.kube.live import unserved_but_stored
from keyhaul.kube.resources import SECRETS
from keyhaul.model import Object
from keyhaul.releases.history import decode_record, encode_record, objects_of
from keyhaul.releases.holdings import Objects
from keyhaul.releases.session import is_about_history
from keyhaul.yamlio.objects import dump_yaml


def as_served(bodies: Iterable[Object], discovery: Discovery) -> list[Object]:
    """Each in a version that the cluster has. The objects of a kind with none have gone with it."""
    served = []
    for body in bodies:
        api_version, kind = str(body["apiVersion"]), str(body["kind"])
        group = api_version.rpartition("/")[0]
        if group in discovery.unavailable_groups or discovery.find(api_version, kind):
            served.append(body)
        elif versions := discovery.versions(group, kind):
            served.append(body | {"apiVersion": f"{group}/{versions[0].version}".removeprefix("/")})
    return served


async def without_removed_apis(client: Client, view: ClusterView, name: str, *listed: Objects) -> Rule | None:
    """A rule for helm's reads of the release's history, if `listed` calls for one.

    helm stores what it was shown only when it marks that revision as superseded.
    """
    bodies = [body for objects in listed for body in objects.values()]
    if as_served(bodies, view.discovery) == bodies:
        return None
    await view.rediscover(always=True)
    for object_id, error in (await unserved_but_stored(client, view.discovery, set().union(*listed))).items():
        if isinstance(error, KeyhaulError):
            error.message, error.hint = f"{object_id}: {error.message}", "serve a version, or delete the CRD"
            raise error

    async def rule(request: Relayed) -> GatewayAnswer | None:
        if request.method != "GET" or not is_about_history(request, name):
            return None
        if request.address.name:
            answer = await client.get(SECRETS, request.address.namespace, request.address.name)
        else:
            answer = await client.transport.request("GET", request.path, query=request.query)
        if answer is None:
            return None
        for secret in [answer] if request.address.name else answer.get("items") or ():
            record = decode_record(secret)
            stored = objects_of(record)
            if (served := as_served(stored, view.discovery)) != stored:
                manifest = with_lists_of(record["manifest"], dump_yaml(served))
                secret["data"]["release"] = encode_record(record | {"manifest": manifest})
        return GatewayAnswer(200, answer)

    return rule
