"""The manual's reference of settings, which is generated from their JSON Schemas."""
