"""Config management plugins that a tree defines."""
