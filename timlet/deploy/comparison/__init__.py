"""Find the first layer at which a device departs from a dump, and the mistake that explains it."""
