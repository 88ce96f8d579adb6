"""A user's scikit-learn estimator: what it says about a row, and how it is stored."""
