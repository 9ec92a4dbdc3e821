import gzip
import json

import pytest
from a2a.types import a2a_pb2 as new

from cardgate.call import Recogniser, loggable
from tests.call.spellings import CALL, GRPC, GRPC_SEND, JSON, coded, frame, request_of

HOOK = {"url": "https://hooks.example/SECRET?key=SECRET", "token": "SECRET"}
CONFIG = HOOK | {"authentication": {"scheme": "Bearer", "credentials": "SECRET"}}
MESSAGE = {"messageId": "m", "parts": [{"url": "https://files.example/a", "text": "token"}]}


def logged(target, body, headers=JSON):
    request = request_of(b"POST", target, headers)
    call = Recogniser(request, False, 1 << 20).finish(body)
    return loggable(call, request.fields, body)


def test_a_call_with_no_push_configuration_is_logged_as_it_reads():
    assert logged(b"/", CALL) == logged(b"/", gzip.compress(CALL), coded("gzip")) == CALL.decode()


@pytest.mark.parametrize(
    ("method", "path", "params"),
    [
        (
            "SendMessage",
            b"/message:send",
            {"configuration": {"taskPushNotificationConfig": CONFIG}},
        ),
        ("message/send", b"/message:send", {"configuration": {"push_notification": CONFIG}}),
        ("CreateTaskPushNotificationConfig", b"/tasks/t/pushNotificationConfigs", CONFIG),
        (
            "tasks/pushNotificationConfig/set",
            b"/tasks/t/pushNotificationConfigs",
            {"config": CONFIG},
        ),
    ],
)
def test_a_push_configuration_is_logged_without_its_secrets(method, path, params):
    params = params | {"message": MESSAGE}
    for target, body in ((b"/", {"method": method, "params": params}), (path, params)):
        text = logged(target, json.dumps(body).encode())
        assert "SECRET" not in text
        assert '"https://hooks.example"' in text
        content = json.loads(text)
        assert content.get("params", content)["message"] == MESSAGE


def test_a_body_whose_secrets_cannot_be_cut_out_is_not_logged():
    request = new.SendMessageRequest(configuration={"task_push_notification_config": HOOK})
    assert logged(GRPC_SEND, frame(request.SerializeToString()), GRPC) is None
    batch = [{"method": "tasks/pushNotificationConfig/set", "params": CONFIG}]
    assert logged(b"/", json.dumps(batch).encode()) is None
