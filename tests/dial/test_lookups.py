import asyncio
import socket
import threading

from cardgate.dial import Dialer, Reach
from cardgate.policy import load_policy


async def test_slow_names_hold_up_no_other_and_each_is_looked_up_once(monkeypatch):
    asked, answer = [], threading.Event()

    def getaddrinfo(host, *_, **__):
        asked.append(host)
        if host.startswith("slow"):
            answer.wait()
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", 0))]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    dialer, reach = Dialer(), Reach(load_policy("default"))
    with socket.create_server(("127.0.0.1", 0), backlog=256) as server:
        port = server.getsockname()[1]
        names = [f"slow-{number % 40}.test" for number in range(200)]
        slow = asyncio.gather(*(dialer.connect(name, port, reach) for name in names))
        try:
            await asyncio.sleep(0)
            quick = await dialer.connect("quick.test", port, reach)
            assert not slow.done()
        finally:
            answer.set()
        for dialled in [quick, *await slow]:
            dialled.sock.close()
    assert sorted(asked) == sorted({*names, "quick.test"})
