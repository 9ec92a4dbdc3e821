"""An outbound proxy that verifies an A2A agent's card before any call reaches it."""
