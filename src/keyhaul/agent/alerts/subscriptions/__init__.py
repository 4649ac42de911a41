"""Delivers Argo CD's notification subscriptions."""
