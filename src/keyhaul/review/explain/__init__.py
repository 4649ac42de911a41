"""How a file reaches the cluster, or why it does not."""
