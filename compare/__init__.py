"""Puts the same commits through a rival and through keyhaul, and compares the two clusters."""
