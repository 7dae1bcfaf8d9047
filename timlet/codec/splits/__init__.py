"""Which samples are held out for validation, and how a checkpoint finds them again."""
