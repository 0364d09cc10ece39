"""From the satellite network's guesses to the surface and its viewpoints. Works on arrays."""
