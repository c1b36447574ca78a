"""Tokens and the service."""

from concord_registry.registry.base import Base


class Serving(Base):
    pass
