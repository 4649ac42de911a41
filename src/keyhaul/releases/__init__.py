"""Installs, upgrades and uninstalls Helm releases: observe, decide, then act."""
