"""Image automation: scans registries, chooses tags, and commits them. One mechanism serves three dialects."""
