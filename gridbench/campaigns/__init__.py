"""Many drills over uncertain inputs."""
