"""One update on one batch."""
