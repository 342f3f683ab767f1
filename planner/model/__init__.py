"""What the user states: payoffs, crowds, sources and the problem. NumPy only."""
