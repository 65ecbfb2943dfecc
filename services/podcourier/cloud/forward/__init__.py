"""Makes an API server agree with the store. docs/guides/kubernetes.md gives the rules."""
