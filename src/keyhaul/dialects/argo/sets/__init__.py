"""What an ApplicationSet generates: its generators and its templates."""
