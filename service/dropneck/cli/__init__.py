"""The `dropneck` command. Each module is one thin command, and imports what it needs when it runs."""

from dropneck.cli.app import main

__all__ = ["main"]
