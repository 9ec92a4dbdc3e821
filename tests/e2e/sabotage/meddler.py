"""A second mitmproxy script, whose hooks do what a test orders: raise, or run a statement."""

from mitmproxy import ctx, http
from saboteur import strike


class Meddler:
    def __getattr__(self, hook):
        if not hook.startswith(("client", "http", "next", "re", "server", "tls", "error")):
            raise AttributeError(hook)

        def obey(subject):
            if order := strike(hook):
                exec(order["run"], {"flow": subject, "data": subject, "ctx": ctx, "http": http})

        return obey


addons = [Meddler()]
