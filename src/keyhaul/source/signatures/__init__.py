"""Who signed a commit."""
