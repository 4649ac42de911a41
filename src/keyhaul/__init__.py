"""GitOps for Kubernetes in which encrypted configuration just works.

Only the names exported here are public. Every module below is private.
"""

__version__ = "0.1.0"

__all__ = ["__version__"]
