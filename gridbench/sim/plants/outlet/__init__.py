"""Wall outlets, with synthetic or recorded frequency."""
