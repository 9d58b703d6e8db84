"""The JSON responses of the dashboard's API. Their size does not grow with the number of series."""
