"""Single values of an encrypted file: finding, printing, setting and removing them."""
