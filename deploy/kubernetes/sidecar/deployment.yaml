apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent-runtime
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: agent-runtime}
  template:
    metadata:
      labels: {app.kubernetes.io/name: agent-runtime}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # First, so that nothing in the pod ever runs ungated.
        - name: firewall
          image: cardgate
          imagePullPolicy: IfNotPresent
          command: [/opt/cardgate/nftables/load.sh, --all-users, /etc/cardgate/exempt.nft]
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          volumeMounts:
            - {name: config, mountPath: /etc/cardgate, readOnly: true}
        # A native sidecar: ready before the runtime starts, and stopped after it.
        - name: cardgate
          image: cardgate
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          args:
            - run
            - --listen=127.0.0.1:18080
            - --transparent=127.0.0.1:18081
            - --transparent=[::1]:18081
            - --admin=0.0.0.0:18090
            - --policy=/etc/cardgate/policy.yaml
            - --ca-cert=/etc/cardgate-keys/ca.pem
            - --ca-key=/etc/cardgate-keys/ca-key.pem
            - --audit-key=/etc/cardgate-keys/audit-key.pem
            - --audit=-
          ports:
            - {name: cardgate-admin, containerPort: 18090}
          startupProbe:
            httpGet: {path: /readyz, port: cardgate-admin}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: cardgate-admin}
          livenessProbe:
            httpGet: {path: /healthz, port: cardgate-admin}
            timeoutSeconds: 5
          securityContext:
            runAsUser: 18080  # the user that the rules exempt
            runAsGroup: 18080
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 160Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: config, mountPath: /etc/cardgate, readOnly: true}
            - {name: keys, mountPath: /etc/cardgate-keys, readOnly: true}
            - {name: state, mountPath: /var/lib/cardgate}
      containers:
        - name: runtime
          image: agent-runtime
          imagePullPolicy: IfNotPresent
          env:
            - {name: SSL_CERT_FILE, value: /etc/cardgate-trust/ca.pem}
            - {name: REQUESTS_CA_BUNDLE, value: /etc/cardgate-trust/ca.pem}
            - {name: NODE_EXTRA_CA_CERTS, value: /etc/cardgate-trust/ca.pem}
            - {name: GRPC_DEFAULT_SSL_ROOTS_FILE_PATH, value: /etc/cardgate-trust/ca.pem}
          # As user 18080, or with NET_ADMIN, NET_RAW or SETUID, it could get round the rules.
          securityContext:
            runAsUser: 1000
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: trust, mountPath: /etc/cardgate-trust, readOnly: true}
      volumes:
        - name: config
          configMap: {name: cardgate-sidecar}
        - name: keys
          secret: {secretName: cardgate-keys}
        - name: trust
          secret:
            secretName: cardgate-keys
            items: [{key: ca.pem, path: ca.pem}]
        - name: state
          emptyDir: {}
