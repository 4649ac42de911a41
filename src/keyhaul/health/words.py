"""Decides which of a kubelet's or a controller's words about an object are shown.

They may hold a part of a secret, such as the host of an image, or what a chart has made of one. The Redactor
finds neither. So where a secret went into the object, a word is shown only if a public text has it too.
"""

import re
from collections.abc import Iterable, Set
from dataclasses import dataclass

from keyhaul.health.scripts import Scrub
from keyhaul.model import Manifest, ObjectId
from keyhaul.problems import shortened, storable
from keyhaul.redact import MASK
from keyhaul.yamlio.objects import leaves

_MOST_BYTES = 400
_WORD = re.compile(r"[^\W_]+")
_AMOUNT = re.compile(r"\d{1,3}(?:m|[KMGT]i?)?")
_DOTTED = re.compile(r"\d\.\d")
_REASON = re.compile(r"(?:[A-Z][a-z]++)+:")
_MASKS = re.compile(rf"{MASK}(?: {MASK})+")
_USUAL = """
    a access account address admission affinity allowed an and anti any apply are attach authorization
    authorize available back be been being bound by cannot claim code config configmap configmaps connection
    container controller could couldn count cpu create current default deleted denied desc dial didn disk do
    docker does enough ephemeral error exceeded exist existent expression failed false find for forbidden
    found free from given had has have head healthcheckexprs helpful host i image immediate in incoming
    inprogress insufficient invalid io is it its key latest library limit limited limits lookup low manifest
    many match may memory mount mountvolume must name namespace never no node nodes non not notfound o of
    off on or parse persistent persistentvolumeclaim persistentvolumeclaims pod pods podsecurity policy
    ports preemption present pressure pull quota rate ready reason reference references refused repository
    request requested requests require required resolve resource root rpc rules run runasnonroot s sandbox
    scheduling secret secrets seen selector service serviceaccount setup specify status storage such t tag
    taint taints tcp that the this timeout to too toomanyrequests true unable unauthorized unbound unknown
    unpack unschedulable untolerated up used version victims violates volume volumes was webhook were will
    with yet
"""
_USUAL_WORDS = frozenset(_USUAL.split())

Public = Set[str] | None
"""The words that are known to be public. None if no secret went into the object."""
NOTHING_PUBLIC: Public = frozenset()


def words_in(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in _WORD.findall(text)}


def public_in(manifest: Manifest) -> set[str]:
    mask = manifest.mask
    return words_in(str(value) for path, value in leaves(manifest.body) if not mask.hides(path))


def public_of_manifest(manifest: Manifest) -> Public:
    return public_in(manifest) if manifest.mask else None


@dataclass(frozen=True, repr=False)
class Wording:
    scrub: Scrub
    id: ObjectId
    public: Public

    def __call__(self, said: object) -> str:
        words = self.scrub(str(said), self.id).split()
        if self.public is not None:
            known = words_in(self.id) | self.public
            words = [
                each if _is_known(each, known) or (at == 0 and _REASON.fullmatch(each)) else MASK
                for at, each in enumerate(words)
            ]
        return shortened(storable(_MASKS.sub(MASK, " ".join(words))), _MOST_BYTES)


def _is_known(token: str, known: Set[str]) -> bool:
    may_be_amount = not _DOTTED.search(token)  # an address or a version is none
    return all(
        each in known or each.lower() in _USUAL_WORDS or (may_be_amount and _AMOUNT.fullmatch(each))
        for each in _WORD.findall(token.replace(MASK, " "))
    )
