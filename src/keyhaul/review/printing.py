"""Text from a repository, made safe for the log of a CI job."""

from keyhaul.printable import plain


def inert(text: str) -> str:
    """One line that moves no cursor, and in which a CI runner reads no command."""
    shown = plain(text).replace("##[", r"##\x5b").replace("##vso[", r"##vso\x5b")
    return shown.replace("::", r"\x3a:", 1) if shown.lstrip().startswith("::") else shown
