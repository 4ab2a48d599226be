apiVersion: apps/v1
kind: Deployment
metadata:
  name: cellwright
  namespace: cellwright
spec:
  # A server does not share its store, even for the moment of an upgrade.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: cellwright
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cellwright
    spec:
      serviceAccountName: cellwright
      # The Service would otherwise set CELLWRIGHT_PORT, to a URL.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        # Or every start would open the store and the sign-ins to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: server
          image: cellwright
          env:
            - name: XDG_CONFIG_HOME
              value: /etc/xdg
          # CELLWRIGHT_AUTH_TOKEN, or the settings for OAuth.
          envFrom:
            - secretRef:
                name: cellwright
          ports:
            - name: http
              containerPort: 8080
          # The port opens once every workspace has been recovered.
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /home/cellwright, subPath: home }
            - { name: data, mountPath: /project, subPath: project }
            - { name: config, mountPath: /etc/xdg/cellwright, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: cellwright
        - name: config
          configMap:
            name: cellwright
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cellwright
  namespace: cellwright
spec:
  # A block volume: SQLite's write-ahead log does not work over NFS.
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 100Gi
---
apiVersion: v1
kind: Service
metadata:
  name: cellwright
  namespace: cellwright
spec:
  selector:
    app.kubernetes.io/name: cellwright
  ports:
    - name: http
      port: 8080
      targetPort: http
