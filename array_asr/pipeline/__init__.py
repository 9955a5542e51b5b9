"""The estimator, and the stages from a recording to a result."""
