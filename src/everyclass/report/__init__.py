"""Renderings of a record, for a terminal and as pages. They compute no figure."""

# It names the user's paths, so it is no part of any record or model. None when called from Python.
command_line: str | None = None
