"""A solved problem at work: deciding, forecasting and the saved file."""
