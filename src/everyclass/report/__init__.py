"""The record of how a model does, and renderings of it that compute nothing."""

from __future__ import annotations

from contextvars import ContextVar

# It names the user's paths, so it is no part of any record or model. None when called from Python.
command_line: ContextVar[str | None] = ContextVar("command_line", default=None)
