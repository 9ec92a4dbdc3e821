clients:
  - name: runtime
    networks: [172.31.250.0/24]  # the network `inside` of compose.yaml

# The proxy is no way into private networks, the host's among them. An agent there needs a rule.
other_traffic:
  block: [10.0.0.0/8, 100.64.0.0/10, 172.16.0.0/12, 192.168.0.0/16, "fc00::/7"]
