"""Flux's Alerts, Providers and Receivers, as the agent acts on them."""
