"""The Flux Operator: ResourceSets and the providers of their inputs."""
