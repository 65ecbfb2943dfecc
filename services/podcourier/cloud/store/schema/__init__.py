"""The store's tables and views, and the version of their format."""
