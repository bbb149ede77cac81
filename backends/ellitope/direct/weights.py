"""H beside the Bayes estimate of a prior, in the coordinates where that prior is white.

H is a variable of its own: tied to the Bayes estimate, it would swing with every step and keep the steps short. With
R'R = I + A A' and seen = R'^-1 A, Newton's equation for a change E of the prior is

    R dH = lag + seen (D E)',      lag = seen B' - R H.
"""

import numpy as np

from infsup.backends.conic import Array
from infsup.backends.ellitope.direct.dense import ridge_root, solve_upper


class Weights:
    def __init__(self, A: Array, B: Array, H: Array | None = None) -> None:
        """Without an H it takes the Bayes estimate."""
        self.R = ridge_root(A)
        self.seen = solve_upper(self.R, A, transposed=True)
        bayes = self.seen @ B.T
        self.H = solve_upper(self.R, bayes) if H is None else H
        self.D = B - self.H.T @ A
        self.lag = bayes - self.R @ self.H
        self.risk = float(np.vdot(self.D, self.D) + np.vdot(self.H, self.H) - np.vdot(self.lag, self.lag))

    def moved(self, RdH: Array, step: float) -> Array:
        return self.H + step * solve_upper(self.R, RdH)
