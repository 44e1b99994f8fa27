"""What was analysed: the recordings, from their audio, a table or a schedule, and their windows."""
