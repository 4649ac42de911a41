"""Builds simple kustomizations without starting kustomize. docs/kustomize.md says which."""
