"""The SOPS file format."""
