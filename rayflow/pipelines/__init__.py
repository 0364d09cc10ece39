"""One module per command. The only package that imports Ray."""
