"""Motion capture and tables of inputs, from files. Each format's reader gives a `Sheet`."""

__all__: list[str] = []
