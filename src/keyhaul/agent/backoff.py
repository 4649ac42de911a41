"""How long the agent waits after a failure."""

import random

_FIRST_SECONDS = 2.0
_LONGEST_SECONDS = 300.0


def backoff(failures: int) -> float:
    """Seconds until the next try. The jitter keeps many agents from asking one server at the same moment."""
    return min(_FIRST_SECONDS * 2 ** min(failures - 1, 16), _LONGEST_SECONDS) * random.uniform(0.8, 1)
