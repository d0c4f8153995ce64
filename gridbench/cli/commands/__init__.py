"""The commands. Importing a module here registers its own."""
