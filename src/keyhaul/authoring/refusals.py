"""Why a text is not encrypted as it stands: a value would change, or a secret would stay in clear."""

from collections.abc import Iterator, Sequence

from keyhaul.errors import InputError, KeyhaulError, format_key_path
from keyhaul.secrets.sops.copies import Copy
from keyhaul.secrets.sops.decrypt import context_of
from keyhaul.secrets.sops.misplaced import MISPLACED, PUT_BACK, misplaced_values
from keyhaul.secrets.sops.selection import Rule, leaves_of
from keyhaul.yamlio.tree import Mapping

_MOST_LISTED = 20


def refuse(problems: Sequence[KeyhaulError], hint: str = "") -> None:
    """Raises the first, with the others listed, so that one round mends them all."""
    if not problems:
        return
    first, others = problems[0], problems[1:]
    details = [
        ": ".join(
            filter(
                None, [f"line {each.line}" if each.line else "", format_key_path(each.key_path), each.message]
            )
        )
        for each in others[:_MOST_LISTED]
    ]
    details += [f"and {len(others) - _MOST_LISTED} more"] if len(others) > _MOST_LISTED else []
    hints = dict.fromkeys(filter(None, [*(each.hint for each in problems), hint]))
    raise InputError(
        first.message, line=first.line, key_path=first.key_path, details=details, hint="\n".join(hints)
    )


def unless_allowed(leaks: list[KeyhaulError], allow_clear: bool) -> list[KeyhaulError]:
    """Gives them back as warnings."""
    if not allow_clear:
        refuse(leaks, "if it may be public, pass --allow-clear")
    return leaks


def copy_errors(copies: Sequence[Copy], aliased: Sequence[KeyhaulError] = ()) -> list[KeyhaulError]:
    known = {each.key_path for each in aliased}
    return [
        *aliased,
        *(
            InputError(copy.message, line=copy.place.line, key_path=copy.place.path, hint="remove the copy")
            for copy in copies
            if copy.place.is_comment or copy.place.path not in known
        ),
    ]


def out_of_reach(
    documents: list[Mapping], rule: Rule, before: Sequence[Mapping] = ()
) -> Iterator[KeyhaulError]:
    """Values that the rule misses. What was clear `before` is no news."""
    public = {context_of(leaf.path) for each in before for leaf in leaves_of(each, rule) if not leaf.selected}
    known = {(context_of(leaf.path), leaf.value) for each in before for leaf in misplaced_values(each, rule)}
    for number, document in enumerate(documents, 1):
        for leaf in misplaced_values(document, rule) if is_object(document) else ():
            if (context_of(leaf.path), leaf.value) not in known:
                yield InputError(MISPLACED, line=leaf.line, key_path=leaf.path, hint=PUT_BACK)
        leaves = [] if is_object(document) or not rule.is_for_manifests else list(leaves_of(document, rule))
        clear = [leaf for leaf in leaves if not leaf.selected]
        if first := next((leaf for leaf in clear if context_of(leaf.path) not in public), None):
            remedy = "decrypt the file and encrypt it with" if before else "pass"
            yield InputError(
                f"the rule is for Kubernetes objects, but document {number} is none: "
                f"{len(clear)} of its {len(leaves)} values stay in clear",
                line=first.line,
                key_path=first.path,
                hint=f"to select every value, {remedy} --encrypted-regex .",
            )


def is_object(document: Mapping) -> bool:
    return "kind" in document and ("apiVersion" in document or document.get("kind") == "Secret")
