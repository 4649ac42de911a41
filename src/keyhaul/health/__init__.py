"""Whether objects are ready, and waiting until they are."""
