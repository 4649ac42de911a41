"""age: native, post-quantum, SSH and plugin keys."""
