"""The SQL store, on SQLite or Postgres."""
