"""Tries each key, credential and program that a repository needs, and the cluster."""
