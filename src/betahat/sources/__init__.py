"""Files, frames and streams to chunks of columns."""
