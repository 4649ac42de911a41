"""Flux v1's image automation: annotations on workloads, and the updaters and patch files of .flux.yaml."""
