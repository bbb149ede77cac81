"""Statistical inference with proof."""
