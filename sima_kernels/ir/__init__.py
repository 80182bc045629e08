"""What an operation computes, before any loop is chosen."""
