"""`diff --base`: one commit against another."""
