"""A thin client for the Kubernetes API, and a local API server to point it at."""
