"""From a model to procedures with proved risks."""
