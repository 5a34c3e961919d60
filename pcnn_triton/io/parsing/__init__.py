"""Between bytes and arrays, for several formats alike."""
