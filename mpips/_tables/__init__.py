"""Tables and arrays as a worker sees them, with its clocks and caches."""
