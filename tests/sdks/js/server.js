// Agents on the JavaScript SDK 1.x. See ../__init__.py for the command line.
import { createPrivateKey } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { promisify } from "node:util";

import * as a2a from "@a2a-js/sdk";
import * as sdk from "@a2a-js/sdk/server";
import * as web from "@a2a-js/sdk/server/express";
import * as rpc from "@a2a-js/sdk/server/grpc";
import grpc from "@grpc/grpc-js";
import express from "express";

const report = (value) => console.log(JSON.stringify(value));
const status = (ids, state) =>
  sdk.AgentEvent.statusUpdate(a2a.TaskStatusUpdateEvent.fromJSON({ ...ids, status: { state } }));

// Completes a task with the text that it was sent. On `wait` it works until cancelled.
class Echo {
  waiting = new Map();

  async execute({ taskId, contextId, userMessage }, bus) {
    const ids = { taskId, contextId };
    const text = userMessage.parts[0].content.value;
    report({ executed: text });
    const task = { id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } };
    bus.publish(sdk.AgentEvent.task(a2a.Task.fromJSON(task)));
    bus.publish(status(ids, "TASK_STATE_WORKING"));
    if (text === "wait") {
      await new Promise((resolve) => this.waiting.set(taskId, resolve));
      bus.publish(status(ids, "TASK_STATE_CANCELED"));
    } else {
      const artifact = { artifactId: "echo", parts: [{ text: `echo: ${text}` }] };
      const update = a2a.TaskArtifactUpdateEvent.fromJSON({ ...ids, artifact });
      bus.publish(sdk.AgentEvent.artifactUpdate(update));
      bus.publish(status(ids, "TASK_STATE_COMPLETED"));
    }
    bus.finished();
  }

  async cancelTask(taskId) {
    this.waiting.get(taskId)();
  }
}

function cardFor(urls, compat, description) {
  const bindings = { JSONRPC: `${urls.url}/rpc`, "HTTP+JSON": `${urls.url}/rest`, GRPC: urls.grpc };
  return a2a.AgentCard.fromJSON({
    name: "Écho",
    description,
    version: "1.0.0",
    supportedInterfaces: (compat ? ["1.0", "0.3"] : ["1.0"]).flatMap((protocolVersion) =>
      Object.entries(bindings).map(([protocolBinding, url]) => ({
        url,
        protocolBinding,
        protocolVersion,
      })),
    ),
    securityRequirements: compat ? [{ schemes: { bearer: { list: ["echo"] } } }] : [],
    capabilities: { streaming: true, pushNotifications: true, extendedAgentCard: true },
    defaultInputModes: ["text/plain"],
    defaultOutputModes: ["text/plain"],
    skills: [{ id: "echo", name: "Echo", description: "Repeats.", tags: ["echo"] }],
  });
}

async function start(settings) {
  const { host, bind = "127.0.0.1", port = 0, grpc_port = 0, tls, key, compat = false } = settings;
  const pem = tls && readFileSync(tls);
  const app = express();
  const server = pem ? https.createServer({ key: pem, cert: pem }, app) : http.createServer(app);
  await once(server.listen(port, bind), "listening");
  const rpcServer = new grpc.Server();
  const credentials = pem
    ? grpc.ServerCredentials.createSsl(null, [{ private_key: pem, cert_chain: pem }])
    : grpc.ServerCredentials.createInsecure();
  const address = `${bind.includes(":") ? `[${bind}]` : bind}:${grpc_port}`;
  const rpcPort = await promisify(rpcServer.bindAsync).call(rpcServer, address, credentials);
  const urls = {
    url: `${pem ? "https" : "http"}://${host}:${server.address().port}`,
    grpc: `${host}:${rpcPort}`,
  };
  const header = { alg: "ES256", kid: "test-key", typ: "JOSE" };
  const requestHandler = new sdk.DefaultRequestHandler(
    cardFor(urls, compat, "Repeats what it is told."),
    new sdk.InMemoryTaskStore(),
    new Echo(),
    undefined,
    new sdk.InMemoryPushNotificationStore(),
    { send: async () => {} }, // webhooks are stored, and never called
    async () => cardFor(urls, compat, settings.extended ?? "For members."),
    key && a2a.generateAgentCardSignature(createPrivateKey(readFileSync(key)), header),
  );
  const legacyCompat = { enabled: compat };
  const options = { requestHandler, legacyCompat, userBuilder: web.UserBuilder.noAuthentication };
  app.use(
    `/${a2a.AGENT_CARD_PATH}`,
    web.agentCardHandler({ agentCardProvider: requestHandler, legacyCompat }),
  );
  app.use("/rpc", web.jsonRpcHandler(options));
  app.use("/rest", web.restHandler(options));
  rpcServer.addService(
    rpc.A2AService,
    rpc.grpcService({ requestHandler, userBuilder: rpc.UserBuilder.noAuthentication }),
  );
  return urls;
}

report(await Promise.all(JSON.parse(process.argv[2]).map(start)));
process.stdin.resume().on("end", () => process.exit());
