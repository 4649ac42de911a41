"""`edit`: an encrypted file in the user's editor."""
