"""Tells people of incidents: the outbox of notifications, their words, and each kind of receiver."""
