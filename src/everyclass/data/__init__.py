"""What the cells of a table mean: labels, kinds of column, the plan, and rows as arrays."""
