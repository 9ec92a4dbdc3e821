"""Agents on the Python SDK 0.3. See ../__init__.py for the command line."""

import asyncio
from pathlib import Path

from a2a.grpc import a2a_pb2_grpc
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import InMemoryPushNotificationConfigStore, InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part, TextPart
from a2a.utils import new_task
from a2a.utils.signing import create_agent_card_signer
from hosting import HEADER, host, report


class Echo(AgentExecutor):
    """Completes a task with the text that it was sent. On `wait` it works until cancelled."""

    async def execute(self, context, event_queue):
        text = context.get_user_input()
        report({"executed": text})
        await event_queue.enqueue_event(new_task(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if text == "wait":
            await asyncio.Event().wait()
        await task.add_artifact([Part(TextPart(text=f"echo: {text}"))])
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def card_for(settings, description):
    card = AgentCard(
        name="Écho",
        description=description,
        version="1.0.0",
        url=f"{settings['url']}/rpc",
        additional_interfaces=[
            {"url": f"{settings['url']}/rest", "transport": "HTTP+JSON"},
            {"url": settings["grpc"], "transport": "GRPC"},
        ],
        capabilities={"streaming": True, "push_notifications": True},
        supports_authenticated_extended_card=True,
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[{"id": "echo", "name": "Echo", "description": "Repeats.", "tags": ["echo"]}],
    )
    if "key" in settings:
        return create_agent_card_signer(Path(settings["key"]).read_bytes(), HEADER)(card)
    return card


def build(settings, rpc_server):
    card = card_for(settings, "Repeats what it is told.")
    extended = card_for(settings, settings.get("extended", "For members."))
    pushes = InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(Echo(), InMemoryTaskStore(), push_config_store=pushes)
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(extended, handler), rpc_server)
    app = A2ARESTFastAPIApplication(card, handler, extended).build(rpc_url="/rest")
    A2AStarletteApplication(card, handler, extended).add_routes_to_app(app, rpc_url="/rpc")
    return app


asyncio.run(host(build))
