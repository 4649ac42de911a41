"""`rekey`: every SOPS file gets the keys of its rule."""
