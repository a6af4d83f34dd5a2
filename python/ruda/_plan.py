"""What the libraries' plans have in common."""

from typing import Any, Generic, TypeVar

Config = TypeVar("Config")


class Plan(Generic[Config]):
    _plan: Any

    @property
    def config(self) -> Config:
        """The config in use."""
        config: Config = self._plan.config
        return config

    def configs(self) -> list[Config]:
        """Every config that suits the operands, the default first."""
        return list(self._plan.configs())

    @property
    def out_shape(self) -> tuple[int, ...]:
        """The result's shape."""
        return tuple(self._plan.out_shape)

    @property
    def workspace_bytes(self) -> int:
        """The size of the workspace that `launch` needs; often 0."""
        return int(self._plan.workspace_bytes)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.config}>"
