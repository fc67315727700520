"""`python -m soromox` is the `soromox` command."""

from soromox._command import main

__all__: list[str] = []

if __name__ == "__main__":
    main()
