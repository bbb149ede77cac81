"""From text to a checked model."""
