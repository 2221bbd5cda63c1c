"""What people are shown of a thread: its words, its row in a list, and its page in the web UI."""
