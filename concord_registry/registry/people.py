"""People, approval, and carrying versions between stores."""

from concord_registry.registry.base import Base


class People(Base):
    pass
