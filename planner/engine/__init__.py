"""The solvers. Only `kernels` imports Numba, and a saved policy never needs it."""
