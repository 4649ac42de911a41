"""Looking at a change before it merges: check, diff and explain."""
