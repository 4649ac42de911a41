def plain(text: str) -> str:
    """Names come from the repository. They must not move the cursor or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
