"""What a worker does: build, prepare, launch and parse."""
