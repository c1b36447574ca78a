"""Backing up and upgrading a store."""

from concord_registry.registry.base import Base


class Storing(Base):
    pass
