"""The command line: options in, text out. No safety rule lives here."""

from keyhaul.cli.root import main

__all__ = ["main"]
