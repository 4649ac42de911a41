"""Helm charts from Git, HTTP repositories and OCI registries, fetched without starting helm."""
