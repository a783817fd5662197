"""Adapters for each library. A tool imports its library when it is set up, in its own process."""
