"""Agents on the Python SDK 1.x. See ../__init__.py for the command line."""

import asyncio
from pathlib import Path

from a2a.compat.v0_3 import a2a_v0_3_pb2_grpc
from a2a.compat.v0_3.grpc_handler import CompatGrpcHandler
from a2a.helpers.proto_helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryPushNotificationConfigStore, InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part, a2a_pb2_grpc
from a2a.utils.signing import create_agent_card_signer
from google.protobuf.json_format import ParseDict
from hosting import HEADER, host, report
from starlette.applications import Starlette


class Echo(AgentExecutor):
    """Completes a task with the text that it was sent. On `wait` it works until cancelled."""

    async def execute(self, context, event_queue):
        text = context.get_user_input()
        report({"executed": text})
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if text == "wait":
            await asyncio.Event().wait()
        await task.add_artifact([Part(text=f"echo: {text}")])
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def card_for(settings, description):
    url = settings["url"]
    urls = {"JSONRPC": f"{url}/rpc", "HTTP+JSON": f"{url}/rest", "GRPC": settings["grpc"]}
    fields = {
        "name": "Écho",
        "description": description,
        "version": "1.0.0",
        "supportedInterfaces": [
            {"url": url, "protocolBinding": binding, "protocolVersion": version}
            for version in (("1.0", "0.3") if settings.get("compat") else ("1.0",))
            for binding, url in urls.items()
        ],
        "capabilities": {"streaming": True, "pushNotifications": True, "extendedAgentCard": True},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "echo", "name": "Echo", "description": "Repeats.", "tags": ["echo"]}],
    }
    if settings.get("compat"):
        fields["securitySchemes"] = {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
        fields["securityRequirements"] = [{"schemes": {"bearer": {"list": ["echo"]}}}]
    card = ParseDict(fields, AgentCard())
    if "key" in settings:
        return create_agent_card_signer(Path(settings["key"]).read_bytes(), HEADER)(card)
    return card


def build(settings, rpc_server):
    card = card_for(settings, "Repeats what it is told.")
    handler = DefaultRequestHandler(
        Echo(),
        InMemoryTaskStore(),
        card,
        push_config_store=InMemoryPushNotificationConfigStore(),
        extended_agent_card=card_for(settings, settings.get("extended", "For members.")),
    )
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), rpc_server)
    if compat := settings.get("compat", False):
        a2a_v0_3_pb2_grpc.add_A2AServiceServicer_to_server(CompatGrpcHandler(handler), rpc_server)
    return Starlette(
        routes=create_agent_card_routes(card)
        + create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=compat)
        + create_rest_routes(handler, path_prefix="/rest", enable_v0_3_compat=compat)
    )


asyncio.run(host(build))
