"""From files to the objects that they declare."""
