"""Shows only what is known to be public.

A file's encrypted paths are exact. For what a program makes of them, it is run again on decoys, and only
what the two runs agree on is shown.
"""
