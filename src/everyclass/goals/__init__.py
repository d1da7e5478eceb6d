"""What the user wants, and how to get there from class probabilities."""
