"""Holds rendered objects against the schemas of their kinds, with no cluster."""
