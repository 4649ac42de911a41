"""Adds what the cluster's inventory remembers. A cluster that is missing or silent fails nothing."""

import asyncio
import dataclasses
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from keyhaul.build.cluster import Capabilities
from keyhaul.engine.chart_reader import ChartReader
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.kube.discovery import Discovery
from keyhaul.programs.threads import in_background
from keyhaul.review.explain.result import UNKNOWN, Explanation, LastSync, Yielded
from keyhaul.review.rendering import Review
from keyhaul.state.settings import SyncName, SyncSettings
from keyhaul.state.status import OwnedObject, Status, read_status

T = TypeVar("T")

CLUSTER_SECONDS = 5.0


class _Abandonable(ThreadPoolExecutor):
    """A credential plugin that waits for a login must not keep the process alive."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                outcome.set_result(fn(*args, **kwargs))
            except Exception as error:
                outcome.set_exception(error)

        in_background(run)
        return outcome


class _OptionalReader(ChartReader):
    """A cluster that is missing or silent leaves charts with helm's defaults."""

    def capabilities(self) -> Capabilities | None:
        try:
            return super().capabilities()
        except (KeyhaulError, TimeoutError):
            return None

    async def survey(self) -> tuple[Capabilities, Discovery]:
        return await asyncio.wait_for(super().survey(), CLUSTER_SECONDS)


@contextmanager
def with_cluster(
    review: Review, kubeconfig: Path | None, context: str | None, name: SyncName
) -> Iterator[Review]:
    """Its charts then see what they would in a sync."""
    opened: Future[_OptionalReader | None] = Future()
    finished: Future[None] = Future()

    async def serve() -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(_Abandonable())
        async with connect(load_config(kubeconfig, context)) as client:
            opened.set_result(_OptionalReader(client, loop, SyncSettings(name)))
            await asyncio.wrap_future(finished)

    session = in_background(lambda: asyncio.run(serve()))
    session.add_done_callback(lambda _: None if opened.done() else opened.set_result(None))
    try:
        yield dataclasses.replace(
            review, settings=dataclasses.replace(review.settings, cluster=opened.result())
        )
    finally:
        finished.set_result(None)
        session.exception()  # waits for it. With no kubeconfig it has failed, and there was no reader


def with_last_results(
    explanation: Explanation, repository: str, kubeconfig: Path | None, context: str | None, name: SyncName
) -> Explanation:
    async def read() -> Status:
        asyncio.get_running_loop().set_default_executor(_Abandonable())
        return await asyncio.wait_for(read_status(load_config(kubeconfig, context), name), CLUSTER_SECONDS)

    def unknown(reason: str) -> Explanation:
        return replace(explanation, cluster=LastSync("unknown", reason=reason))

    try:
        status = asyncio.run(read())
    except TimeoutError:
        return unknown(f"the cluster did not answer in {CLUSTER_SECONDS:g} s")
    except KeyhaulError as error:
        return unknown(str(error))
    if status.repository != repository:
        return unknown(f"the sync {name.name} is of another repository, {status.repository}")
    left_behind = [
        Yielded(
            api_version=each.api_version,
            kind=each.kind,
            namespace=each.namespace,
            name=each.name,
            unit=each.unit,
        )
        for each in status.objects
        if each.file == explanation.file and not any(_is_same(found, each) for found in explanation.objects)
    ]
    named = [each for each in explanation.objects if UNKNOWN not in each.label]
    if (
        len(named) < len(explanation.objects) and left_behind
    ):  # the inventory knows what only a key would show
        others = left_behind
    else:
        named = list(explanation.objects)
        others = [replace(each, unsent="the file no longer yields it") for each in left_behind]
    objects = tuple(map(partial(_with_result, status), (*named, *others)))
    return replace(explanation, objects=objects, cluster=LastSync(status.state, status.revision))


def _is_same(found: Yielded, owned: OwnedObject) -> bool:
    groups = {each.api_version.rpartition("/")[0] for each in (found, owned)}
    if found.cluster or len(groups) > 1 or (found.kind, found.name) != (owned.kind, owned.name):
        return False
    return (
        found.namespace == owned.namespace
        if found.namespace and owned.namespace
        else found.unit == owned.unit
    )


def _with_result(status: Status, found: Yielded) -> Yielded:
    owned = next((each for each in status.objects if _is_same(found, each)), None)
    found = replace(found, namespace=owned.namespace, stays_because=owned.reason) if owned else found
    if errors := tuple(
        each
        for each in status.errors
        if each.cluster == found.cluster and _is_named(found, each.object or "")
    ):
        return replace(found, last_result="failed", errors=errors)
    if owned is None:
        # Another cluster has its own inventory.
        return (
            found
            if found.cluster or found.unsent or UNKNOWN in found.label
            else replace(found, last_result="absent")
        )
    return replace(found, last_result="stale" if owned.stale else "applied" if owned.uid else "pending")


def _is_named(found: Yielded, label: str) -> bool:
    """The sync may have filled in a namespace that the file leaves open."""
    parts = label.split("/")
    return label == found.label or (not found.namespace and (parts[0], parts[-1]) == (found.kind, found.name))
