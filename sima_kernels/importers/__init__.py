"""Plans and pipelines from files and from other runtimes."""
