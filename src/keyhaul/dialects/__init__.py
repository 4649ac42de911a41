"""Flux and Argo CD objects, translated into units. Their quirks become data on the unit."""
