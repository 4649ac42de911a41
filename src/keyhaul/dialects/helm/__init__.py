"""HelmRelease objects of Flux v2 and of helm-operator: what they ask for, and the helm calls that give it."""
