# Who may reach the gateway.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cardgate
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: cardgate}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {cardgate/gated: "true"}
      ports:
        - {port: 8080}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {port: 9090}
---
# A pod with this label reaches the gateway and the cluster's DNS, and nothing else.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cardgate-gated
spec:
  podSelector:
    matchLabels: {cardgate/gated: "true"}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: cardgate}
      ports:
        - {port: 8080}
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
