"""What differs between SQLite and Postgres in making a connection and keeping it to its deadlines."""
