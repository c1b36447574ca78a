"""Alembic's migrations of the records database. A change to `records.metadata` needs a new one.

A revision is named NUMBER_RELEASE, so that an older release can say which one a store needs. No
migration may change a ledger entry or an object.
"""

from pathlib import Path
from threading import Lock

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

FOLDER = Path(__file__).parent
# Alembic keeps the running migration in a global.
_running = Lock()


def migrate(connection: sa.Connection, revision: str) -> None:
    """Bring a database, empty or not, up to a revision, inside the caller's transaction."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    with _running:
        command.upgrade(config, revision)
