"""Takes messages from the broker, and decides which are stored next and when silence counts."""
