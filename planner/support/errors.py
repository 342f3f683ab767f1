"""The one error that bad input raises."""


class PlannerError(ValueError):
    """Input that cannot be used. The message names the field, the value and what would work."""
