"""From robots and their surroundings to the surfaces and lines that a renderer draws."""

__all__: list[str] = []
