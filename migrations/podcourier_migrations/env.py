"""Alembic runs this with the connection, and inside the transaction, that the store hands it."""

from alembic import context

from podcourier_migrations import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"], version_table=VERSION_TABLE, transactional_ddl=True
)
context.run_migrations()
