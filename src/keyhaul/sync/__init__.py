"""Makes a cluster equal to a render: plan, apply, prune, wait."""
