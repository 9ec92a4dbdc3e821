// A client on the JavaScript SDK 1.x. See ../__init__.py for the command line.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";

import * as a2a from "@a2a-js/sdk";
import * as sdk from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";
import grpc from "@grpc/grpc-js";

const WEBHOOK = "https://hooks.example/a2a";

// Node 20's fetch ignores the proxy variables unless it is given this dispatcher.
if (process.env.https_proxy || process.env.HTTPS_PROXY) {
  const { EnvHttpProxyAgent, setGlobalDispatcher } = await import("undici");
  setGlobalDispatcher(new EnvHttpProxyAgent());
}

const message = (text) =>
  a2a.SendMessageRequest.fromJSON({
    message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }] },
  });
const textOf = (artifact) => artifact?.parts[0].content.value ?? "";

const modes = {
  async send(client) {
    const task = await client.sendMessage(message("hello"));
    return { events: 1, text: textOf(task.artifacts[0]) };
  },

  async stream(client) {
    const texts = [];
    for await (const event of client.sendMessageStream(message("hello"))) {
      texts.push(textOf(event.payload.value.artifact));
    }
    return { events: texts.length, text: texts.join("") };
  },

  extended: async (client) => (await client.getAgentCard()).description,

  async others(client) {
    const stream = client.sendMessageStream(message("wait"));
    const { id } = (await stream.next()).value.payload.value;
    assert.equal((await client.getTask(a2a.GetTaskRequest.fromJSON({ id }))).id, id);
    const { tasks } = await client.listTasks(a2a.ListTasksRequest.fromJSON({}));
    assert(tasks.some((task) => task.id === id));
    const hook = a2a.TaskPushNotificationConfig.fromJSON({ taskId: id, id: "hook", url: WEBHOOK });
    const name = { tenant: "", taskId: id, id: "hook" };
    await client.createTaskPushNotificationConfig(hook);
    assert.equal((await client.getTaskPushNotificationConfig(name)).url, WEBHOOK);
    const { configs } = await client.listTaskPushNotificationConfig(
      a2a.ListTaskPushNotificationConfigsRequest.fromJSON({ taskId: id }),
    );
    assert.equal(configs[0].url, WEBHOOK);
    await client.deleteTaskPushNotificationConfig(name);
    const subscription = client.resubscribeTask({ tenant: "", id });
    assert.equal((await subscription.next()).value.payload.value.id, id);
    const { status } = await client.cancelTask(a2a.CancelTaskRequest.fromJSON({ id }));
    for (const events of [stream, subscription]) for await (const _ of events);
    return a2a.TaskState[status.state].replace("TASK_STATE_", "").toLowerCase();
  },
};

async function run(target, binding, mode) {
  const card = target.startsWith("http")
    ? await new sdk.DefaultAgentCardResolver().resolve(target)
    : a2a.AgentCard.fromJSON(JSON.parse(readFileSync(target)));
  // gRPC's bare host:port does not say whether to use TLS, so follow the other interfaces.
  const grpcChannelCredentials = card.supportedInterfaces.some((i) => i.url.startsWith("https:"))
    ? grpc.credentials.createSsl()
    : grpc.credentials.createInsecure();
  const transport = {
    JSONRPC: new sdk.JsonRpcTransportFactory(),
    "HTTP+JSON": new sdk.RestTransportFactory(),
    GRPC: new GrpcTransportFactory({ grpcChannelCredentials }),
  }[binding];
  const factory = new sdk.ClientFactory({ transports: [transport] });
  return modes[mode](await factory.createFromAgentCard(card));
}

const timeout = () =>
  new Promise((_, reject) => setTimeout(reject, 20_000, new Error("no answer in 20 s")));

for (const rest = process.argv.slice(2); rest.length; ) {
  const report = await Promise.race([run(...rest.splice(0, 3)), timeout()]).then(
    (result) => ({ result }),
    (error) => ({ error: error.name, message: error.message, cause: error.cause?.name }),
  );
  await new Promise((resolve) => process.stdout.write(`${JSON.stringify(report)}\n`, resolve));
}
process.exit();
