"""Keeps the passwords, keys and names that charts generate from one sync to the next."""
