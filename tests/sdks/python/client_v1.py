"""A client on the Python SDK 1.x. See ../__init__.py for the command line."""

import asyncio
from pathlib import Path

from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.helpers.proto_helpers import get_stream_response_text, new_text_message
from calling import WEBHOOK, channels, run_cases
from google.protobuf.json_format import Parse


def send(client, text):
    message = new_text_message(text, role=types.Role.ROLE_USER)
    return client.send_message(types.SendMessageRequest(message=message))


async def others(client):
    stream = send(client, "wait")
    task = (await anext(stream)).task.id
    assert (await client.get_task(types.GetTaskRequest(id=task))).id == task
    assert task in [each.id for each in (await client.list_tasks(types.ListTasksRequest())).tasks]
    hook = {"task_id": task, "id": "hook"}
    await client.create_task_push_notification_config(
        types.TaskPushNotificationConfig(url=WEBHOOK, **hook)
    )
    config = await client.get_task_push_notification_config(
        types.GetTaskPushNotificationConfigRequest(**hook)
    )
    listed = await client.list_task_push_notification_configs(
        types.ListTaskPushNotificationConfigsRequest(task_id=task)
    )
    assert config.url == listed.configs[0].url == WEBHOOK
    await client.delete_task_push_notification_config(
        types.DeleteTaskPushNotificationConfigRequest(**hook)
    )
    subscription = client.subscribe(types.SubscribeToTaskRequest(id=task))
    assert (await anext(subscription)).task.id == task
    cancelled = await client.cancel_task(types.CancelTaskRequest(id=task))
    await subscription.aclose()
    await stream.aclose()
    return types.TaskState.Name(cancelled.status.state).removeprefix("TASK_STATE_").lower()


async def run(http, target, binding, mode):
    if target.startswith("http"):
        card = await A2ACardResolver(http, target).get_agent_card()
    else:
        card = Parse(Path(target).read_bytes(), types.AgentCard())
    config = ClientConfig(
        streaming=mode != "send",
        httpx_client=http,
        grpc_channel_factory=channels(each.url for each in card.supported_interfaces),
        supported_protocol_bindings=[binding],
    )
    client = ClientFactory(config).create(card)
    if mode == "others":
        return await others(client)
    if mode == "extended":
        card = await client.get_extended_agent_card(types.GetExtendedAgentCardRequest())
        return card.description
    texts = [get_stream_response_text(event) async for event in send(client, "hello")]
    return {"events": len(texts), "text": "".join(texts)}


asyncio.run(run_cases(run))
