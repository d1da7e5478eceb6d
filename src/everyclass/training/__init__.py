"""From rows and a goal to a trained model."""
