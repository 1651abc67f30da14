# What the release workflow has the new image publish.
apiVersion: v1
kind: Service
metadata:
  name: smoke
spec:
  ports:
    - port: 80
---
apiVersion: slicekit.dev/v1alpha1
kind: ExternalBackend
metadata:
  name: smoke
spec:
  serviceName: smoke
  addresses: [192.0.2.1]
