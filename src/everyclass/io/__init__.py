"""Bytes to chunks of a table and back, and safe writes. It knows nothing of classes."""
