"""Git's merge driver for SOPS files."""
