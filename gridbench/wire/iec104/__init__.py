"""IEC 60870-5-104, with two bytes each of cause and common address, and three of object address."""
