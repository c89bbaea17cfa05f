"""A TCP proxy on loopback that can cut, refuse and stall connections."""

import contextlib
import socket
import threading

from tests.lab.processes import free_port


class Proxy:
    def __init__(self, target_port):
        self.port, self._target = free_port(), target_port
        self.refusing = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets = set()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):  # the listener was closed
            while True:
                self._connect(self._listener.accept()[0])

    def _connect(self, client):
        try:
            if self.refusing:
                raise ConnectionRefusedError
            server = socket.create_connection(("127.0.0.1", self._target))
            for each in (client, server):  # before either pump starts, as it may close them at once
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError:
            return client.close()
        self._sockets |= {client, server}
        for ends in ((client, server), (server, client)):
            threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                sink.sendall(data)
        self._flowing.wait()
        self._drop(source, sink)
        source.close()

    def _drop(self, *sockets):
        for each in sockets:
            self._sockets.discard(each)
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def cut(self):
        self._drop(*list(self._sockets))

    def stall(self):
        self._flowing.clear()

    def mend(self):
        self.refusing = False
        self._flowing.set()

    def close(self):
        self.mend()
        self._drop(self._listener)
        self._listener.close()
        self.cut()
