"""`keyhaul install`: the bundled chart, the agent's Secrets, and the manifests for Git."""
