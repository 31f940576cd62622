"""The `fastmle` command."""

from fastmle.cli.commands import main

__all__ = ["main"]
