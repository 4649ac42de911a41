"""One set-up serves all rows. A contestant is timed only while everything else is at rest."""

import random
import time
from contextlib import ExitStack

from bench.fixtures import changes_to
from bench.rivals.contestants import PATIENCE_SECONDS, Argo, Flux, Keyhaul
from bench.rivals.usage import await_quiet
from bench.rivals.workload import NAMESPACE, Workload, password_of
from bench.timing import Comparison, Series, in_turn
from tests.support.git_servers import https_server
from tests.support.keys import AgeKey

NEVER = "3600s"
# Argo CD lets 2 s pass between an Application's last sync and its first self-heal.
SELF_HEAL_SECONDS = 3


def measure(rivals, size, interval, folder, rounds):
    key, rounds = AgeKey.generate(folder / "bench.agekey"), min(rounds, 3)
    with https_server(folder, folder, tls=False) as git, ExitStack() as stack:
        encrypted = Workload(folder / "encrypted", git.url("encrypted"), size, key.recipient)
        encrypted.declare_for_flux(NEVER)
        ours, flux = (stack.enter_context(kind(encrypted, key, rivals)) for kind in (Keyhaul, Flux))
        yield _from_empty(ours, flux, rounds)
        with Argo(Workload(folder / "clear", git.url("clear"), size), key, rivals) as argo:
            argo.prepare(NEVER)
            argo.deploy()
            argo.workload.check(argo.cluster)
            # Both slow down the repair of repeated drift, so no unit has two turns.
            units = random.Random(0).sample(encrypted.units, 2 * rounds + 1)
            yield from _commits(ours, flux, argo, units)
            yield _drift(ours, argo, units)
        yield from _idle(ours, flux, interval, rounds)


def _from_empty(ours, flux, rounds):
    """The last round's clusters stay."""
    series = {each: Series(each.name) for each in (ours, flux)}
    for number in range(rounds):
        for each in in_turn(list(series), number):
            each.close()
            each.prepare(NEVER)
            await_quiet()
            with series[each].timed():
                each.deploy()
            each.workload.check(each.cluster)
    work = ours.workload
    what = f"{len(work.units)} Kustomizations, {len(work.passwords):,} SOPS Secrets"
    what += f", {len(work.releases)} releases"
    return Comparison(f"Empty cluster to ready: {what}", *series.values(), at_most=0.5)


def _commits(ours, flux, argo, units):
    series = {each: Series(each.name) for each in (ours, flux, argo)}
    for number, unit in enumerate(units):
        name, password = f"{unit}-0", f"changed-{number}"
        pushes = {work: work.change(name, password) for work in (ours.workload, argo.workload)}
        for each in in_turn(list(series), number):
            body = each.workload.as_github_tells(pushes[each.workload])
            with changes_to(each.cluster, "secrets", name, NAMESPACE, PATIENCE_SECONDS) as next_version:
                await_quiet()
                with series[each].timed():
                    each.tell(body)
                    live = next_version()
            assert password_of(live) == password
            each.await_revision()
    for each in series:
        each.workload.check(each.cluster)
    for place, rival in enumerate(sorted((series[flux], series[argo]), key=lambda each: each.median)):
        title = (
            "The same, beside the slower one"
            if place
            else "One changed Secret, from the webhook until it is live"
        )
        yield Comparison(title, series[ours], rival, at_most=0.25)


def _drift(ours, argo, units):
    series = {each: Series(each.name) for each in (ours, argo)}
    series[argo].name += " with self-heal"
    time.sleep(SELF_HEAL_SECONDS)
    for number, unit in enumerate(units):
        name = f"{unit}-1"
        for each in in_turn(list(series), number):
            path = f"{each.cluster.path('secrets', name, NAMESPACE)}?fieldManager=someone"
            with changes_to(each.cluster, "secrets", name, NAMESPACE, PATIENCE_SECONDS) as next_version:
                await_quiet()
                with series[each].timed():
                    each.cluster.request("PATCH", path, {"stringData": {"password": "drifted"}})
                    values = [password_of(next_version()) for _ in range(2)]
            assert values == ["drifted", each.workload.passwords[name]]
    return Comparison("Drift of one Secret, until it is repaired", *series.values(), at_most=0.5)


def _idle(ours, flux, interval, rounds):
    """Both at once, since none of these figures is a time on the clock. Each window is one whole interval."""
    ours.workload.declare_for_flux(f"{interval}s")
    for each in (flux, ours):
        each.restart(f"{interval}s")
    await_quiet()
    requests, seconds, memory = (
        {ours: Series(ours.name, unit), flux: Series("Flux's four controllers", unit)}
        for unit in ("", "s", "MB")
    )
    for _ in range(rounds):
        with ExitStack() as stack:
            seen = {each: stack.enter_context(each.audit.requests()) for each in requests}
            usages, end = [{each: each.usage() for each in requests}], time.monotonic() + interval
            while (left := end - time.monotonic()) > 0:
                time.sleep(min(left, 0.5))
                usages.append({each: each.usage() for each in requests})
        for each in requests:
            assert any(resource == "secrets" for _, resource in seen[each]), f"{each.name} compared nothing"
            requests[each].samples.append(seen[each].total())
            seconds[each].samples.append(usages[-1][each].seconds - usages[0][each].seconds)
            memory[each].samples.append(max(usage[each].megabytes for usage in usages))
    for each in requests:
        each.workload.check(each.cluster)
    yield Comparison(f"Idle for an interval of {interval} s: API requests", *requests.values(), at_most=0.1)
    yield Comparison("The same: processor time", *seconds.values(), at_most=0.1)
    yield Comparison("The same: peak memory", *memory.values(), at_most=1)
