"""The record of how a model does, and renderings of it that compute nothing."""
