"""Cross-validation and screens."""

from concord_registry.registry.base import Base


class Resampling(Base):
    pass
