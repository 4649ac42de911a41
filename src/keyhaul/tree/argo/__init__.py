"""Which of the AppProjects, settings and Secrets of a tree count."""
