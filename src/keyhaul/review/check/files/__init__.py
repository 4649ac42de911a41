"""The findings that come from files alone."""
