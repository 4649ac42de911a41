"""Other repositories and artifacts that a render names."""
