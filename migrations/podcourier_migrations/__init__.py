"""Alembic migrations of the store. A released one is never edited."""

VERSION_TABLE = "podcourier_version"
# Oldest first. Readers check the format against this without importing Alembic.
REVISIONS = ("0001", "0002")
