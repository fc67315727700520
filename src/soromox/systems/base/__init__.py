"""What every robot offers, whatever its family."""

__all__: list[str] = []
