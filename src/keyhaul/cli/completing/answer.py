"""Answers a shell's script, in the form that each shell needs."""

import re
from collections.abc import Sequence

import click

from keyhaul.cli.completing.line import read_line
from keyhaul.cli.completing.offers import offers_for

_ACTIVE_IN_QUOTES = {"'": "'\\", '"': '"\\$`!'}


def answer(root: click.Command, shell: str, parts: Sequence[str]) -> list[str]:
    """bash sends its line, and the end of it that it will replace. The others send words."""
    words = _split(parts[0])[0] if shell == "bash" else parts
    if len(words) < 2 or not (line := read_line(root, words[1:-1], words[-1])):
        return []
    kind, described = offers_for(line)
    if shell == "bash":
        return [kind, *_for_bash([line.lead + word for word in described], *parts)]
    if shell == "zsh":
        return [kind, *(f"{word}:{text}" if text else word for word, text in described.items())]
    if not line.typed.startswith("~"):  # fish would insert it bare, and then expand it
        described = {word: text for word, text in described.items() if not word.startswith("~")}
    return [kind, *(f"{line.lead}{word}\t{text}" for word, text in described.items())]


def _for_bash(offers: Sequence[str], line: str, replaced: str) -> list[str]:
    """bash inserts an offer as it is, and only after the last of such characters as : and =."""
    typed = _split(line)[0][-1]
    before, quote = _split(line.removesuffix(replaced))
    endings = [offer.removeprefix(before[-1]) for offer in offers if offer.startswith(typed)]
    if quote:  # readline adds and drops quotes by rules of its own, so no escape is sure to hold
        return [each for each in endings if not set(each) & set(_ACTIVE_IN_QUOTES[quote])]
    return [re.sub(r"[^\w@%+=:,./-]", r"\\\g<0>", each) for each in endings]


def _split(line: str) -> tuple[list[str], str]:
    """The words, of which the last may be empty, and the quote that is still open. shlex tells neither."""
    words, quote, is_begun = [""], "", False
    characters = iter(line)
    for character in characters:
        if not quote and character in " \t\n":
            words += [""] * is_begun
            is_begun = False
            continue
        is_begun = True
        if character == "\\" and quote != "'":
            escaped = next(characters, "")
            words[-1] += character + escaped if quote and escaped not in '"\\$`' else escaped
        elif character == quote:
            quote = ""
        elif not quote and character in "'\"":
            quote = character
        else:
            words[-1] += character
    return words, quote
