"""The one matrix product, its tasks, and Winograd's transforms around it."""
