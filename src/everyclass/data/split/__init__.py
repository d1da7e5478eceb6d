"""`everyclass split`: a long-tailed split of a labeled data set, as the paper's benchmarks have."""
