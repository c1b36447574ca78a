"""Inspecting files."""

from concord_registry.registry.base import Base


class Inspecting(Base):
    pass
