"""Writes objects: in stages, as hooks, or anew where a field cannot change."""
