"""OpenPGP: SOPS data keys, and the files of git-secret and git-crypt."""
