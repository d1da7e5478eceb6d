"""The `everyclass` command. Heavy libraries are imported inside the commands that need them."""

from everyclass.cli.program import app, main

__all__ = ["app", "main"]
