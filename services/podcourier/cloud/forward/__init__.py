"""Keeps an API server in sync with the store. docs/development/forwarder.md has the design."""
