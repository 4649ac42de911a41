"""`diff`: the source against the cluster."""
