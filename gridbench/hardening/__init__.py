"""Makes a detector that can be guarded out of a model that stays as it is, and measures what that gained."""
