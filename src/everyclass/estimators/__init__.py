"""The scikit-learn interface, and decision rules for other models' scores."""
