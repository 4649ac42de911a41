"""What happens when Tab is pressed.

click's own completion is not used. Its bash script expands what it offers and inserts it unquoted, and it
converts the words of an unfinished line, which opens the files that they name.
"""
