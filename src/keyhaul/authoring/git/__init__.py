"""The set-up of Git's drivers, and the listing that `git diff` shows."""
