# Needs the Secret cardgate-keys: see docs/deploy/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - scaling.yaml
  - network-policy.yaml
configMapGenerator:
  - name: cardgate-gateway
    files: [policy.yaml]
    # A fixed name, so that a new policy is reloaded and restarts no pod.
    options: {disableNameSuffixHash: true}
