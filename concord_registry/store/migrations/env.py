"""Alembic runs this file. The connection comes from `migrate`."""

from alembic import context

context.configure(context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
