"""The one place that finds, installs and starts other programs."""
