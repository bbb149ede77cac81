"""Data files and designed procedures: read, validate, apply, save, restore."""
