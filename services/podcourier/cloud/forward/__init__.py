"""Makes an API server agree with the store. docs/kubernetes.md gives the rules."""
