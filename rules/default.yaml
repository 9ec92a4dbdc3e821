# The policy that applies when none is given, and the base of every other.
# Each finding has its default action: `cardgate explain` lists them.
version: 1
mode: enforce
versions: ["1.0", "0.3"]
unlisted_agents: verify
other_traffic:
  default: allow
limits:
  max_body: 64MiB
  discovery_timeout: 10s
  idle_timeout: 1h
  drain: 25s
