"""A folder that an agent works in: its files, their history, and the commands run in it."""
