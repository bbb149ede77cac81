"""Estimates: linear, scalar and polyhedral, and lower bounds on all of them."""
