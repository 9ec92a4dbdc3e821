"""The shared words. Import each from its own module."""
