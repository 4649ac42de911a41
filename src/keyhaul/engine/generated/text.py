"""Carries the generated parts of a text over into a new render of it. No I/O.

Two samples of the new render show which parts are generated: those in which they differ.
"""

import re
from string import ascii_letters, digits

# A key or a certificate is one piece, although two of them can have a line in common.
_PEM = r"-----BEGIN [A-Z0-9 ]{1,40}-----(?>[\w+/=\s]|\\n)*+-----END [A-Z0-9 ]{1,40}-----"
_LINE = re.compile(rf"(?>{_PEM}|[^\n])++\n?|\n")
_WORD = re.compile(rf"({_PEM}|[A-Za-z0-9+/]+)")
_SHORTEST_SWAP = 4


def carried_over(new: str, other: str, old: str) -> str:
    """`new`, with the generated parts of `old`."""
    new_lines, other_lines, old_lines = (_LINE.findall(each) for each in (new, other, old))
    if len(new_lines) != len(other_lines):
        return old
    fixed = {line for line, twin in zip(new_lines, other_lines, strict=True) if line == twin}
    spare = [line for line in old_lines if line not in fixed]
    lines = []
    for line, twin in zip(new_lines, other_lines, strict=True):
        if line == twin or not spare:
            lines.append(line)
            continue
        # The samples may agree by chance on the first characters of what is generated.
        lead = line[: _common_length(line, twin)].rstrip(ascii_letters + digits + "+/")
        likeness = [_common_length(lead, each) for each in spare]
        best = spare.pop(likeness.index(max(likeness)))
        ending = "\n" if line.endswith("\n") else ""
        lines.append(_line_carried_over(*(each.removesuffix("\n") for each in (line, twin, best))) + ending)
    return "".join(lines)


def _common_length(one: str, other: str) -> int:
    for index, (ours, theirs) in enumerate(zip(one, other, strict=False)):
        if ours != theirs:
            return index
    return min(len(one), len(other))


def _line_carried_over(new: str, other: str, old: str) -> str:
    new_parts, other_parts, old_parts = (_WORD.split(each) for each in (new, other, old))
    if new_parts[::2] != other_parts[::2]:  # even its punctuation is random
        return old
    drawn = [index for index, part in enumerate(new_parts) if part != other_parts[index]]
    fixed = {part for index, part in enumerate(new_parts) if index % 2 and index not in drawn}
    if old_parts[::2] == new_parts[::2]:
        return "".join(old_parts[index] if index in drawn else part for index, part in enumerate(new_parts))
    if fixed <= set(old_parts):
        return old
    spare = [word for word in old_parts[1::2] if word not in fixed]
    for index in drawn:
        alike = [word for word in spare if _shape(word) == _shape(new_parts[index])]
        if alike:
            new_parts[index] = alike[0]
            spare.remove(alike[0])
    return "".join(new_parts)


def _shape(word: str) -> str | int:
    return word.split("-----")[1] if word.startswith("-----") else len(word)


def swaps(sample: str, kept: str) -> dict[str, str]:
    """What to replace in another text that was made from the same draw as `sample`."""
    found = {sample: kept}
    sample_parts, kept_parts = _WORD.split(sample), _WORD.split(kept)
    if sample_parts[::2] == kept_parts[::2]:
        found |= dict(zip(sample_parts, kept_parts, strict=True))
    return {old: new for old, new in found.items() if old != new and len(old) >= _SHORTEST_SWAP}


def swapped(text: str, replacements: dict[str, str]) -> str:
    for old in sorted(replacements, key=len, reverse=True):
        text = text.replace(old, replacements[old])
    return text
