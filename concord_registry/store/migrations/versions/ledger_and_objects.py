"""The ledger, its objects and the two look-up tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001_0.1.0"
down_revision = None

Seq = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    header = ("previous", "time", "kind", "trial", "body_digest", "hash")
    op.create_table(
        "entries",
        sa.Column("seq", Seq, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in header),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "objects",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("seq", Seq, nullable=False, comment="The first entry that stored it"),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "mentions",
        sa.Column("seq", Seq, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "assignments",
        sa.Column("seq", Seq, primary_key=True, autoincrement=False),
        sa.Column("trial", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.UniqueConstraint("trial", "subject", name="one_assignment_each"),
    )
    op.create_index("entries_by_kind", "entries", ["kind", "seq"])
    op.create_index("entries_by_trial", "entries", ["trial", "seq"])
    op.create_index("objects_by_entry", "objects", ["seq"])
    op.create_index("mentions_by_id", "mentions", ["id"])
