"""Checks of what a verdict assumes: that labeled rows are separate cases, a random sample of the
pool, and of every class. They find and measure; `data/correcting.py` acts on what they find.
"""
