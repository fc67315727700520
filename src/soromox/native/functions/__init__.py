"""Users' functions among the arguments of compiled code.

JAX knows a function by its identity. So it misses an edited global, and compiles again for every
new lambda. Here a user's function is traced at each call. The numbers of that trace become
arguments, and its structure tells which compiled code to run.
"""

__all__: list[str] = []
