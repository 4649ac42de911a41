"""Jsonnet, evaluated by go-jsonnet as in Argo CD."""
