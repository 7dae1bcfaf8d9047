"""The road from a user's data to a batch: what `fit` learns about data, and how that is applied."""
