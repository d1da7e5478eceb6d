"""From rows in memory to trained learners, their blend and a model. `fit.train` has the course."""
