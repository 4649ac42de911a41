"""YAML and JSON as an ordered tree, typed as sops or kubectl would type it."""
