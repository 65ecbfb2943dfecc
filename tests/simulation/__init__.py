"""A seeded simulation of the real diff, outbox, delivery and ingest code, on a virtual clock."""
