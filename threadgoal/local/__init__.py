"""What is on this machine: the data folder, the embedded server, and finding a server."""
