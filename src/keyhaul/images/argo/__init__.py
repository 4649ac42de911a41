"""Argo CD Image Updater's annotations and objects, with write-back to Git."""
