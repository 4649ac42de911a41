"""Decides what becomes of objects that have left the repository. The engine's sweep acts on it."""
