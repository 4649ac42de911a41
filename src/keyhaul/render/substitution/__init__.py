"""Flux's postBuild substitution."""
