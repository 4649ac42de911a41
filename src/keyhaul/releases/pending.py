"""Lets helm try a revision while another of its runs has the release locked."""

from keyhaul.kube.client import Client
from keyhaul.kube.gateway import GatewayAnswer, Relayed, Rule
from keyhaul.model import dig
from keyhaul.releases.session import is_about_history


def without_pending(client: Client, name: str) -> Rule:
    """For a dry run. It sees the history as it was before that run began."""

    async def rule(request: Relayed) -> GatewayAnswer | None:
        if request.method != "GET" or request.address.name or not is_about_history(request, name):
            return None
        answer = await client.transport.request("GET", request.path, query=request.query)
        answer["items"] = [
            each
            for each in answer.get("items") or ()
            if not str(dig(each, "metadata", "labels", "status")).startswith("pending")
        ]
        return GatewayAnswer(200, answer)

    return rule
