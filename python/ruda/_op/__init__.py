"""Users' operators: tracing them into stages, and compiling those for each backend."""
