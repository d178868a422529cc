"""The operations, each declared once in its own file. They know nothing of modules."""
