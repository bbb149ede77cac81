"""The direct method: an interior-point method on the prior Q, in n^3 time and n^2 memory."""
