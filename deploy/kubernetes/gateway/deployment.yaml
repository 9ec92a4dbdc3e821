apiVersion: apps/v1
kind: Deployment
metadata:
  name: cardgate
spec:
  # No `replicas`: the autoscaler owns it.
  selector:
    matchLabels: {app.kubernetes.io/name: cardgate}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cardgate}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35  # preStop, then the policy's limits.drain
      securityContext:
        runAsUser: 18080
        runAsGroup: 18080
        fsGroup: 18080
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: cardgate}
      containers:
        - name: cardgate
          image: cardgate
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --listen=0.0.0.0:8080
            - --admin=0.0.0.0:9090
            - --policy=/etc/cardgate/policy.yaml
            - --ca-cert=/etc/cardgate-keys/ca.pem
            - --ca-key=/etc/cardgate-keys/ca-key.pem
            - --audit-key=/etc/cardgate-keys/audit-key.pem
            - --audit=-
          ports:
            - {name: proxy, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          lifecycle:
            # New connections keep coming until every node has dropped this endpoint.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: config, mountPath: /etc/cardgate, readOnly: true}
            - {name: keys, mountPath: /etc/cardgate-keys, readOnly: true}
            - {name: state, mountPath: /var/lib/cardgate}
      volumes:
        - name: config
          configMap: {name: cardgate-gateway}
        - name: keys
          secret: {secretName: cardgate-keys, defaultMode: 288}  # 0440
        - name: state
          emptyDir: {}
