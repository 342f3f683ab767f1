"""The errors that users see."""


class PlannerError(ValueError):
    """Input that cannot be used. The message names the field, the value and what would work."""


class Unavailable(PlannerError):
    """A service did not answer, or failed. Trying again later may work, and `run` does if `fetch` raises this."""
