"""A TCP proxy in front of the store that can stop, slow down, throttle, or lose replies."""

import asyncio
import contextlib
import threading

_METHODS = (b"PUT /", b"GET /", b"POST /", b"HEAD /", b"DELETE /")


def _error(status, code):
    body = f"<Error><Code>{code}</Code></Error>"
    head = f"HTTP/1.1 {status} Error\r\nConnection: close\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


class FaultyProxy:
    """`mode` is up, down, hang, throttle or lose_replies. `delay` is added to each request.

    `refusals` maps bytes to an S3 error code, which answers any request whose head holds them.
    """

    def __init__(self, target_port):
        self.mode, self.delay = "up", 0.0
        self.refusals = {}
        self.request_count = self.refusal_count = 0
        self._target_port = target_port
        self._loop = asyncio.new_event_loop()
        opening = asyncio.start_server(self._connect, "127.0.0.1", 0, backlog=512)
        self._server = self._loop.run_until_complete(opening)
        self.endpoint = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def stop(self):
        async def close():
            self._server.close()
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

        asyncio.run_coroutine_threadsafe(close(), self._loop).result()

    async def _connect(self, from_client, to_client):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(to_client):
            from_store, to_store = await asyncio.open_connection("127.0.0.1", self._target_port)
            directions = [
                asyncio.create_task(self._requests(from_client, to_store, to_client)),
                asyncio.create_task(self._replies(from_store, to_client)),
            ]
            try:
                await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
            finally:
                to_store.close()
                for direction in directions:
                    direction.cancel()

    async def _requests(self, reader, writer, to_client):
        with contextlib.suppress(OSError):
            while (data := await reader.read(1 << 18)) and self.mode != "down":
                if data.startswith(_METHODS):
                    self.request_count += 1
                    await asyncio.sleep(self.delay)
                    while self.mode == "hang":
                        await asyncio.sleep(0.05)
                    head, refusals = data.partition(b"\r\n\r\n")[0], self.refusals.copy()
                    code = next((refusals[mark] for mark in refusals if mark in head), None)
                    if code or self.mode == "throttle":
                        self.refusal_count += 1
                        to_client.write(_error(403, code) if code else _error(503, "SlowDown"))
                        while await reader.read(1 << 18):  # or a reset would replace the answer
                            pass
                        return
                writer.write(data)
                await writer.drain()

    async def _replies(self, reader, writer):
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 18):
                if self.mode == "lose_replies" and not data.startswith(b"HTTP/1.1 100"):
                    return
                writer.write(data)
                await writer.drain()
