"""The proxy: everything that carries bytes. It holds no rules; those are the gate's."""
