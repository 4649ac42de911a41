"""Builds kustomizations with the real program, from a decrypted copy of just the files that they use."""
