"""The commands that change a finished dataset, or make another from it, without its inputs."""
