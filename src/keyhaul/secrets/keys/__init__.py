"""Key providers: each unwraps a file's data key in its own way."""
