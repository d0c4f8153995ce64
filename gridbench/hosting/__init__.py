"""Child processes for the code of users, so that it cannot harm the bench."""
