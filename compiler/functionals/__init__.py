"""Intervals for one number, affine or a ratio, under any scheme."""
