"""Clear files on their way to being encrypted."""
