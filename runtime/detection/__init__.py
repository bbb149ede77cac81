"""Designed rules that watch a stream of frames."""
