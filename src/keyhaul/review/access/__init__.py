"""`access`: who can read what, and which values in use a key could ever read."""
