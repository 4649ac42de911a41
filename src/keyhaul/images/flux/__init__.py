"""Flux's ImageRepository, ImagePolicy and ImageUpdateAutomation."""
