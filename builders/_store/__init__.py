"""How a dataset is written. Builds, the Writer and the commands that change a dataset all go through here."""
