"""From out-of-fold scores to a decision rule and its figures. None of it needs a learner."""
