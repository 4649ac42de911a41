"""Flux v1's .flux.yaml: commands that generate manifests."""
