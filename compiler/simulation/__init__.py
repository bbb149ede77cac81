"""Procedures on simulated data, beside their guarantees."""
