clients:
  # The NetworkPolicy decides which pods may connect. Narrow this to the cluster's pod range.
  - name: cluster
    networks: &private [10.0.0.0/8, 100.64.0.0/10, 172.16.0.0/12, 192.168.0.0/16, "fc00::/7"]

# The gateway is no way round the cluster's own network policies. An agent inside needs a rule.
other_traffic:
  block: *private
