"""Plays many histories at once on one pair of clusters, so that their waits overlap."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from pathlib import Path

from keyhaul.kube.sandbox import Sandbox
from keyhaul.programs.staging import private_folder
from tests.model.clusters import Api
from tests.model.history import History
from tests.model.play import Outcome, play
from tests.model.processes import launcher
from tests.model.sealing import Sealer
from tests.model.stage import World
from tests.support.keys import AgeKey


async def play_all(
    boxes: dict[str, Sandbox],
    histories: Iterable[History],
    folder: Path,
    on_outcome: Callable[[Outcome], None],
    at_once: int,
    without: Iterable[str] = (),
) -> None:
    """A history that fails stops no other. `without` names guards to take out of keyhaul."""
    key, remaining = AgeKey.generate(folder / "cluster.agekey"), iter(histories)

    async def work():
        for history in remaining:
            on_outcome(await play(world, history))

    async with AsyncExitStack() as stack:
        forks = await stack.enter_async_context(launcher(list(without)))
        apis = {name: Api(box) for name, box in boxes.items()}
        for each in apis.values():
            stack.push_async_callback(each.close)
        world = World(apis, forks, Sealer(key), key.file, folder, stack.enter_context(private_folder()))
        listening = asyncio.create_task(forks.listen())
        stack.callback(listening.cancel)
        working = asyncio.gather(*(work() for _ in range(at_once)))
        stack.callback(working.cancel)
        # The others end only by an error, without which nothing could be judged.
        tasks = [working, listening, *(watch for each in apis.values() for watch in each.watches)]
        for each in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            each.result()
