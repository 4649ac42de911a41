def plain(text: str) -> str:
    """Names come from the repository. They must not move the cursor or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def short_revision(revision: str) -> str:
    """A commit's first 12 digits. A digest keeps its algorithm, and as many."""
    algorithm, colon, digits = revision.rpartition(":")
    return f"{algorithm}{colon}{digits[:12]}"
