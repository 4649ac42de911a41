"""Runs the units and releases of a render, each when what it depends on is ready."""
