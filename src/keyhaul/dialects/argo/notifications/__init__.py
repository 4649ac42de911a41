"""Argo CD's notification settings: who subscribes, when a trigger fires, and what it says."""
