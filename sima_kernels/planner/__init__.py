"""From nests to a program: what is fused, which loops run, and where temporaries lie."""
