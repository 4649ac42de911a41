"""Seeded histories with a fault in every step, judged by a model. See docs/testing.md."""
