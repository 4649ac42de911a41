"""What a sync stores in the cluster: its inventory, its Lease, and requests to its agent."""
