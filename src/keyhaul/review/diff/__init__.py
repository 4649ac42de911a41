"""What a sync, or a commit, would change."""
