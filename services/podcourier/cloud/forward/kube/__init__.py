"""The client of the API server: requests, list and watch, the rate limit and dry runs."""
