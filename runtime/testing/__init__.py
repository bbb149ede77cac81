"""Designed tests: detectors, their assembly, and the rules that apply them."""
