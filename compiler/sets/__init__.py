"""Views of a signal set: conic, support function and ellitope."""
