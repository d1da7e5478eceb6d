"""From true and predicted classes to figures, intervals and verdicts: the record of a model."""
