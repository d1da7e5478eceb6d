"""Active learning: which rows to label next, and the sheets that they are labeled on."""
