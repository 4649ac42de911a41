"""Runs units from a queue, sweeps up what has left them, and keeps their statuses."""
