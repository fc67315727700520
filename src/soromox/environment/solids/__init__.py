"""The rigid solids that obstacles and bodies are made of."""

__all__: list[str] = []
