"""Explains a file when no path is given. As one tree, clusters and overlays would define objects twice."""

from collections.abc import Callable

from msgspec.structs import replace

from keyhaul.render.parallel import in_parallel
from keyhaul.review.check.entries import Tree, archives, entry_trees, other_trees
from keyhaul.review.check.layout import Layout
from keyhaul.review.explain.result import Explanation
from keyhaul.review.explain.run import MOST_CHAINS
from keyhaul.secrets.files import Files


def in_each_tree(files: Files, explain_in: Callable[[Tree], Explanation]) -> Explanation:
    """The trees that lead to the file together, or else the one that comes closest."""
    found = in_parallel(explain_in, _trees(Layout(files)) or [()])
    if not (reaching := [each for each in found if each.chains]):
        return min(found, key=lambda each: all(reason.code == "outside-paths" for reason in each.reasons))
    chains = tuple(dict.fromkeys(chain for each in reaching for chain in each.chains))
    return replace(
        reaching[0],
        included=any(each.included for each in reaching),
        chains=chains[:MOST_CHAINS],
        more_chains=len(chains) > MOST_CHAINS or any(each.more_chains for each in reaching),
        reasons=tuple(dict.fromkeys(reason for each in reaching for reason in each.reasons)),
        objects=tuple(dict.fromkeys(yielded for each in reaching for yielded in each.objects)),
    )


def _trees(layout: Layout) -> list[Tree]:
    for folder in archives(layout):
        layout.leave_out(folder)
    entries = entry_trees(layout)
    return [] if entries is None else entries or other_trees(layout, ())
