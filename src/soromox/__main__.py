"""`python -m soromox` is the `soromox` command."""

from soromox._command import main

main()
