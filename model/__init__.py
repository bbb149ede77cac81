"""What a model is: immutable expressions, sets, schemes and targets."""
