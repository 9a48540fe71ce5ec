"""The `shapestream` command and the browser viewer."""
