"""The `sima-kernels` command. Each command imports what it needs, to keep start-up short."""

from sima_kernels.cli.app import app, main

__all__ = ["app", "main"]
