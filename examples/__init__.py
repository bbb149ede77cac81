"""The bundled example models, one folder each."""
