"""`encrypt`: a clear file becomes a SOPS file."""
