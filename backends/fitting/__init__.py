"""Methods that minimise a sum of functions of affine maps."""
