"""What following a policy comes to: episodes, forecasts and quality."""
