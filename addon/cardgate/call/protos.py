"""The protobuf messages of A2A, as far as the gate reads them.

A field is `name=number`, then `:Type` unless it is a string. A leading `*` makes it repeated, `%`
a map, `?` optional and `|` part of the message's oneof. Names are those of ProtoJSON.
"""

import re
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, struct_pb2

from cardgate.call.operations import V03, V1

_SHARED = {
    "Message": "messageId=1 contextId=2 taskId=3",
    "Status": "state=1:int32",
    "Task": "id=1 status=3:Status",
    "StatusUpdate": "id=1 status=3:Status",
    "ArtifactUpdate": "id=1",
    "Event": "|task=1:Task |message=2:Message |statusUpdate=3:StatusUpdate "
    "|artifactUpdate=4:ArtifactUpdate",
    "Configuration": "push=2:PushConfig",
    "Provider": "url=1 organization=2",
    "Extension": "uri=1 description=2 required=3:bool params=4:Struct",
    "Signature": "protected=1 signature=2 header=3:Struct",
    "Scopes": "*list=1",
    "Requirement": "%schemes=1:Scopes",
    "Scheme": "|apiKeySecurityScheme=1:ApiKey |httpAuthSecurityScheme=2:HttpAuth "
    "|oauth2SecurityScheme=3:OAuth |openIdConnectSecurityScheme=4:OpenId "
    "|mtlsSecurityScheme=5:MutualTls",
    "ApiKey": "description=1 location=2 name=3",
    "HttpAuth": "description=1 scheme=2 bearerFormat=3",
    "OAuth": "description=1 flows=2:Flows oauth2MetadataUrl=3",
    "OpenId": "description=1 openIdConnectUrl=2",
    "MutualTls": "description=1",
    "Flows": "|authorizationCode=1:CodeFlow |clientCredentials=2:TokenFlow "
    "|implicit=3:ImplicitFlow |password=4:TokenFlow |deviceCode=5:DeviceFlow",
    "CodeFlow": "authorizationUrl=1 tokenUrl=2 refreshUrl=3 %scopes=4 pkceRequired=5:bool",
    "TokenFlow": "tokenUrl=1 refreshUrl=2 %scopes=3",
    "ImplicitFlow": "authorizationUrl=1 refreshUrl=2 %scopes=3",
    "DeviceFlow": "deviceAuthorizationUrl=1 tokenUrl=2 refreshUrl=3 %scopes=4",
}
_SKILL = "id=1 name=2 description=3 *tags=4 *examples=5 *inputModes=6 *outputModes=7 "
_CARD = (
    "name=1 description=2 provider=4:Provider version=5 capabilities=7:Capabilities "
    "%securitySchemes=8:Scheme *defaultInputModes=10 *defaultOutputModes=11 *skills=12:Skill "
)
_MESSAGES = {
    V1: _SHARED
    | {
        "Send": "tenant=1 message=2:Message configuration=3:Configuration",
        "PushConfig": "tenant=1 taskId=3 url=4",
        "AboutTask": "tenant=1 taskId=2",
        "ListTasks": "tenant=1 contextId=2",
        "ListConfigs": "taskId=1 tenant=4",
        "GetCard": "tenant=1",
        "Interface": "url=1 protocolBinding=2 tenant=3 protocolVersion=4",
        "Capabilities": "?streaming=1:bool ?pushNotifications=2:bool *extensions=3:Extension "
        "?extendedAgentCard=4:bool",
        "Skill": _SKILL + "*securityRequirements=8:Requirement",
        "Card": _CARD + "*supportedInterfaces=3:Interface ?documentationUrl=6 "
        "*securityRequirements=9:Requirement *signatures=13:Signature ?iconUrl=14",
    },
    V03: _SHARED
    | {
        "Send": "message=1:Message configuration=2:Configuration",
        "PushConfig": "url=2",
        "NamedConfig": "push=2:PushConfig",
        "CreateConfig": "resource=1 configuration=3:NamedConfig",
        "AboutTask": "resource=1",
        "GetCard": "",
        "Interface": "url=1 transport=2",
        "Capabilities": "streaming=1:bool pushNotifications=2:bool *extensions=3:Extension",
        "Skill": _SKILL + "*security=8:Requirement",
        "Card": _CARD + "url=3 documentationUrl=6 *security=9:Requirement "
        "supportsAuthenticatedExtendedCard=13:bool preferredTransport=14 "
        "*additionalInterfaces=15:Interface protocolVersion=16 *signatures=17:Signature iconUrl=18",
    },
}

_FIELD = re.compile(r"([*%?|]?)(\w+)=(\d+)(?::(\w+))?")
_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"": _Field.TYPE_STRING, "bool": _Field.TYPE_BOOL, "int32": _Field.TYPE_INT32}


def _add_field(message: descriptor_pb2.DescriptorProto, name: str, number: int, kind: str) -> Any:
    field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
    field.type = _SCALARS.get(kind, _Field.TYPE_MESSAGE)
    if kind not in _SCALARS:
        field.type_name = ".google.protobuf.Struct" if kind == "Struct" else kind
    return field


def _pool(dialect: str) -> Any:
    file = descriptor_pb2.FileDescriptorProto(
        name="a2a.proto", syntax="proto3", dependency=[struct_pb2.DESCRIPTOR.name]
    )
    for title, fields in _MESSAGES[dialect].items():
        message = file.message_type.add(name=title)
        for mark, name, number, kind in _FIELD.findall(fields):
            if mark == "%":
                entry = message.nested_type.add(name=f"{name[0].upper()}{name[1:]}Entry")
                entry.options.map_entry = True
                _add_field(entry, "key", 1, "")
                _add_field(entry, "value", 2, kind)
                kind = entry.name
            field = _add_field(message, name, int(number), kind)
            if mark in ("*", "%"):
                field.label = _Field.LABEL_REPEATED
            elif mark:
                if mark == "?" or not message.oneof_decl:
                    message.oneof_decl.add(name=f"_{name}" if mark == "?" else "one")
                field.oneof_index = len(message.oneof_decl) - 1
                field.proto3_optional = mark == "?"
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(struct_pb2.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(file.SerializeToString())
    return pool


_POOLS = {dialect: _pool(dialect) for dialect in _MESSAGES}


@cache
def message_class(dialect: str, name: str) -> Any:
    return message_factory.GetMessageClass(_POOLS[dialect].FindMessageTypeByName(name))
