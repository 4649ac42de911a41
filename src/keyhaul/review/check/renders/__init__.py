"""The findings that come from rendering."""
