"""The order log: its events, what they add up to, and the files that store them."""
