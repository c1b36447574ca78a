"""Trials."""

from concord_registry.registry.base import Base


class Trials(Base):
    pass
