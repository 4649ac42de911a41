"""The leader's side of `keyhaul rollback`: it tries the pin, and stores nothing but the answer."""

from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from keyhaul.agent.renderer import Renderer
from keyhaul.agent.settings import AgentSettings
from keyhaul.agent.unit_requests import OpenRequest
from keyhaul.errors import LimitError, SourceError, as_reportable
from keyhaul.kube.client import Client
from keyhaul.problems import Problem
from keyhaul.source.snapshot import Snapshot
from keyhaul.state.proposals import answer_proposal, read_proposal
from keyhaul.state.report import Report


async def serve_proposal(
    asked: OpenRequest,
    client: Client,
    settings: AgentSettings,
    renderer: Renderer,
    snapshot: Callable[[], Awaitable[Snapshot | None]],
) -> None:
    from keyhaul.review.rollback import Proposal, propose

    try:
        secret, pin = await read_proposal(client, asked.sync, asked.request)
        try:
            if (found := await snapshot()) is None:
                raise SourceError("there is no revision that can be trusted")
            config = client.cluster.config
            render = partial(renderer.try_out, found, settings.sync.namespace or config.namespace)
            proposal = await propose(render, config, settings.sync, pin)
        except Exception as error:
            proposal = Proposal(errors=[Problem.of(as_reportable(error))])
        try:
            await answer_proposal(client, secret, msgspec.json.encode(proposal))
        except LimitError as error:
            error.message += ", so only the objects are named"
            proposal.objects = [
                msgspec.structs.replace(each, fields=tuple(one for one in each.fields if one.is_secret))
                for each in proposal.objects
            ]
            proposal.warnings.append(Problem.of(error))
            await answer_proposal(client, secret, msgspec.json.encode(proposal))
    except Exception as error:
        asked.errors.append(Problem.of(as_reportable(error)))
    asked.end(Report(name=asked.sync.name))
