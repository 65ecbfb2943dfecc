"""Running a query: once, a page at a time, or again at each change."""
