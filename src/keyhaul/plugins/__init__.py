"""keyhaul inside other tools: as kustomize's KSOPS plugin, and as an Argo CD plugin."""
