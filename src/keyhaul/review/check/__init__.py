"""Finds mistakes in a repository, with no cluster and no key."""
