# Needs the Secret cardgate-keys: see docs/deploy/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
configMapGenerator:
  - name: cardgate-sidecar
    files: [policy.yaml, exempt.nft]
    # A fixed name, so that a new policy is reloaded and restarts no pod.
    options: {disableNameSuffixHash: true}
