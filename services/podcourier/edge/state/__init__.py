"""The state folder: its SQLite file, the outbox in it, and the lock."""
