"""The consumer: ingest, the store, and the feed, forwarder and dashboard that follow it."""
