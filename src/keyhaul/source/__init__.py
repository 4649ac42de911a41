"""Where files come from: a folder or a Git URL, as an immutable Snapshot."""
