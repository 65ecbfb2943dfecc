"""Which rows a reader wants: filters and label selectors."""
