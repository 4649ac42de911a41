"""Numbers, revisions and long texts, as the page writes them."""

import re


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"


def short_revision(revision: str) -> str:
    return revision[:8] if re.fullmatch("[0-9a-f]{40,64}", revision) else revision


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def clipped(text: str, most: int = 300) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def person(author: str) -> str:
    """Without the mail address."""
    return clipped(author.partition(" <")[0], 80)


def kind_and_rest(name: str) -> tuple[str, str]:
    """Of an object's label or a unit's name. A path has no kind."""
    found = re.fullmatch(r"([A-Z][A-Za-z0-9]*/)(.+)", name, re.DOTALL)
    return (found[1], found[2]) if found else ("", name)
