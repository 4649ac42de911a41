"""Recognises encrypted files and decrypts them in memory: SOPS, git-secret and git-crypt."""
