"""How detectors are made: the built-in ones, and a user's from labelled data or by a search."""
