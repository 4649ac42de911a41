"""Who gains or loses the means to read something, from one commit to another."""
