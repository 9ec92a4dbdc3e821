// Preloaded by `cardgate exec`. Before Node 24, fetch ignores the proxy variables and would
// call agents directly, unchecked.
"use strict";

if (typeof fetch === "function" && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  const http = require("node:http");
  const net = require("node:net");
  const tls = require("node:tls");
  const proxy = new URL(process.env.https_proxy);
  const slot = Symbol.for("undici.globalDispatcher.1");

  const connect = ({ hostname, protocol, port }, done) => {
    const secure = protocol === "https:";
    const path = `${net.isIPv6(hostname) ? `[${hostname}]` : hostname}:${port || (secure ? 443 : 80)}`;
    const request = { method: "CONNECT", path, headers: { host: path }, agent: false };
    http
      .request(proxy, request)
      .on("error", done)
      .on("connect", (response, socket) => {
        if (response.statusCode !== 200) {
          socket.destroy();
          return done(new Error(`cardgate answered CONNECT with ${response.statusCode}`));
        }
        if (!secure) return done(null, socket);
        const servername = net.isIP(hostname) ? undefined : hostname;
        const session = tls.connect({ socket, host: hostname, servername }, () => {
          session.off("error", done);
          done(null, session);
        });
        session.on("error", done);
      })
      .end();
  };

  // Node does not export its dispatcher's class, and makes the first one when fetch is first used.
  new Headers();
  globalThis[slot] = new globalThis[slot].constructor({ connect });
}
