"""Changes in a stream of frames, and faults of known shapes."""
