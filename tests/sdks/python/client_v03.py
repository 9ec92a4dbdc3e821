"""A client on the Python SDK 0.3. See ../__init__.py for the command line."""

import asyncio
from pathlib import Path

from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory, create_text_message_object
from calling import WEBHOOK, channels, run_cases


def send(client, text):
    return client.send_message(create_text_message_object(content=text))


async def others(client):
    stream = send(client, "wait")
    task = (await anext(stream))[0].id
    assert (await client.get_task(types.TaskQueryParams(id=task))).id == task
    hook = types.PushNotificationConfig(id="hook", url=WEBHOOK)
    await client.set_task_callback(
        types.TaskPushNotificationConfig(task_id=task, push_notification_config=hook)
    )
    config = await client.get_task_callback(
        types.GetTaskPushNotificationConfigParams(id=task, push_notification_config_id="hook")
    )
    assert config.push_notification_config.url == WEBHOOK
    cancelled = await client.cancel_task(types.TaskIdParams(id=task))
    await stream.aclose()
    return cancelled.status.state.value


async def run(http, target, binding, mode):
    if target.startswith("http"):
        card = await A2ACardResolver(http, target).get_agent_card()
    else:
        card = types.AgentCard.model_validate_json(Path(target).read_bytes())
    config = ClientConfig(
        streaming=mode != "send",
        httpx_client=http,
        grpc_channel_factory=channels([card.url]),
        supported_transports=[binding],
    )
    client = ClientFactory(config).create(card)
    if mode == "others":
        return await others(client)
    if mode == "extended":
        return (await client.get_card()).description
    tasks = [task async for task, _ in send(client, "hello")]
    return {"events": len(tasks), "text": tasks[-1].artifacts[0].parts[0].root.text}


asyncio.run(run_cases(run))
