"""Validation against outcomes."""

from concord_registry.registry.base import Base


class Validating(Base):
    pass
