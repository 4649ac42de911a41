"""`check`."""

from collections.abc import Iterable, Mapping

from keyhaul.api.arguments import Paths, check_flags, check_labels
from keyhaul.api.frames import clears_frames
from keyhaul.api.request import Source, request_for
from keyhaul.api.reviewing import review_of
from keyhaul.build.opening import open_base
from keyhaul.errors import InputError
from keyhaul.review.check.check import check as find_problems
from keyhaul.review.check.formats import Verdict, verdict_on
from keyhaul.review.check.silence import Ignore, unsilenced


@clears_frames
def check(
    source: Source = ".",
    *,
    ref: str | None = None,
    paths: Paths = (),
    keys: Paths = (),
    variables: Mapping[str, str] | None = None,
    offline: bool = False,
    namespace: str = "default",
    no_keys: bool = False,
    base: str | None = None,
    recipients: Iterable[str] = (),
    ignore: Iterable[str] = (),
    strict: bool = False,
) -> Verdict:
    """Finds mistakes before they merge. Needs no cluster and no key."""
    request = request_for(source, ref, paths, keys, variables, offline)
    check_labels(namespace=namespace)
    check_flags(no_keys=no_keys, strict=strict)
    if no_keys and keys:
        raise ValueError("no_keys and keys exclude each other")
    readers, ignores = _listed(recipients), tuple(map(_ignore, _listed(ignore)))

    def work() -> Verdict:
        with review_of(request, no_keys, namespace, may_prompt=False) as review:
            request.caller.note_source(snapshot := request.snapshot())
            earlier = (
                None
                if base is None
                else open_base(request.source, base, git_seconds=request.git_timeout, offline=request.offline)
            )
            found = find_problems(snapshot, review, readers, earlier, paused := set[str]())
            kept = unsilenced(found, snapshot, ignores)
        return verdict_on(kept, len(found) - len(kept), strict=strict, paused=paused)

    return request.caller.call(work)


def _listed(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _ignore(text: str) -> Ignore:
    try:
        return Ignore.parse(text)
    except InputError as error:
        raise ValueError(f"ignore: {error.message}") from None
