"""The agent at a site: sources, registry, diff, outbox, delivery."""
