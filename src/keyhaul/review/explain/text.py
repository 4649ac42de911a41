"""An explanation for people."""

from collections.abc import Iterator

from keyhaul.printable import short_revision
from keyhaul.review.explain.result import ChainStep, Encryption, Explanation, FileUse, Reason
from keyhaul.review.printing import inert
from keyhaul.secrets.keys.provider import abbreviate


def as_text(found: Explanation) -> Iterator[str]:
    return map(inert, _lines(found))


def _lines(found: Explanation) -> Iterator[str]:
    stored = f" (stored as {found.stored_as})" if found.stored_as else ""
    yield f"{found.file}{stored} {'is included' if found.included else 'does not reach the cluster'}"
    for chain in found.chains:
        yield ""
        yield from (f"{'  ' * depth}{_step(step)}" for depth, step in enumerate(chain))
    if found.more_chains:
        yield "and more chains"
    for reason in found.reasons:
        yield ""
        yield from _reason(reason)
    yield ""
    yield from _encryption(found.encryption) if found.encryption else ["Not encrypted"]
    if found.objects:
        yield from ("", "Objects")
    for each in found.objects:
        notes = filter(
            None,
            (
                f"on {each.cluster}" if each.cluster else None,
                each.last_result,
                each.unsent and f"not sent: {each.unsent}",
            ),
        )
        yield "  ".join(["", each.label, f"in {each.unit}", *notes])
        if each.stays_because:
            yield f"    not pruned: {each.stays_because}"
        yield from (f"    {error.message}" for error in each.errors)
    if last := found.cluster:
        revision = f" at {short_revision(last.revision)}" if last.revision else ""
        yield from ("", f"Last sync: {last.state}{revision}" + (f" ({last.reason})" if last.reason else ""))


def _step(step: ChainStep) -> str:
    if step.role is not FileUse.UNIT:
        return f"{step.name} ({step.role})"
    return f"{step.name} (declared in {step.declared_in})" if step.declared_in else f"path {step.name}"


def _reason(reason: Reason) -> Iterator[str]:
    yield f"[{reason.code}] {reason.message}"
    yield from ("  " + each.replace("\t", ": ", 1) for each in reason.details)
    place = "".join(f"{each}:" for each in (reason.file, reason.line) if each)
    yield from (f"  fix: {place}{' ' * bool(place)}{line}" for line in reason.fix.splitlines())
    yield from (f"    {line}" for line in (reason.add or "").splitlines())


def _encryption(found: Encryption) -> Iterator[str]:
    rule = f" ({found.rule})" if found.rule else ""
    yield f"Encrypted with {' and '.join(found.schemes)}{rule}" if found.schemes else "Cannot be read"
    has_groups = any(each.group > 1 for each in found.recipients)
    if has_groups:
        yield f"  it needs a key from each of {found.threshold} groups"
    for each in found.recipients:
        outcome = f"opens it, from {each.opened_with}" if each.opened_with else each.reason or "not needed"
        yield f"  {f'group {each.group}: ' * has_groups}{each.provider} {abbreviate(each.key)}: {outcome}"
    if found.problem:
        yield f"  {found.problem.message}"
        yield from (f"  fix: {line}" for line in (found.problem.hint or "").splitlines())
