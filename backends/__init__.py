"""Program types, and the solvers behind one protocol."""
