"""Reports and comparisons of versions."""

from concord_registry.registry.base import Base


class Reporting(Base):
    pass
