"""`keyhaul run`: the loop that follows a repository, and what it shows of itself."""
