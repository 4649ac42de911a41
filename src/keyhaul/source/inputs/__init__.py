"""Lists what a ResourceSetInputProvider asks a server for: pull requests, branches, tags and the like."""
