"""Flux Kustomizations."""
