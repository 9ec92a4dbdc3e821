apiVersion: v1
kind: Service
metadata:
  name: cardgate
spec:
  selector: {app.kubernetes.io/name: cardgate}
  ports:
    - {name: proxy, port: 8080, targetPort: proxy}
