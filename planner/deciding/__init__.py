"""From labels to a decision. NumPy only."""
