"""Tables of decisions, in memory or in parts."""
