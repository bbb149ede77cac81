"""Thin layers between the conic form and each solver library."""
