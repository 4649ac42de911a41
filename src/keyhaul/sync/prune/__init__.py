"""Deletes what has left the repository: `rules` and `holds` decide, with no I/O, and `pruner` acts."""
