"""Changes the responses of a real broker, for errors that a test cannot make the broker send."""

from aiokafka.conn import AIOKafkaConnection


def intercept_requests(monkeypatch, request_class, handler):
    """Pass each `request_class` request of this process to `await handler(request, send)`, which returns the response.

    `await send()` sends the request to the broker. Returns the list to which each such request is appended.
    """
    original_send = AIOKafkaConnection.send
    requests = []

    def send(connection, request, expect_response=True):
        if not isinstance(request, request_class):
            return original_send(connection, request, expect_response)
        requests.append(request)
        return handler(request, lambda: original_send(connection, request, expect_response))

    monkeypatch.setattr(AIOKafkaConnection, "send", send)
    return requests


def edit_first_responses(monkeypatch, request_class, edit_response, count=2):
    """Call `edit_response(response)` on the first `count` responses to `request_class`. Returns the requests."""

    async def handle_request(_, send):
        response = await send()
        if len(requests) <= count:
            edit_response(response)
        return response

    requests = intercept_requests(monkeypatch, request_class, handle_request)
    return requests


def set_partition_errors(response, error_code, field_index=1):
    """Set the error code, which is field `field_index`, of every partition in `response`."""
    response.topics = [
        (topic, [(*entry[:field_index], error_code, *entry[field_index + 1 :]) for entry in entries])
        for topic, entries in response.topics
    ]
