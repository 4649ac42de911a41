"""Writing encrypted files: init, encrypt, edit, rekey and the Git drivers."""
