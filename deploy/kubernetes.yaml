apiVersion: apps/v1
kind: Deployment
metadata:
  name: poolserve
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels: &labels { app.kubernetes.io/name: poolserve }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # or the Service would set POOLSERVE_PORT to a URL
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: *labels }
      containers:
        - name: poolserve
          image: poolserve:0.1.0 # replace with where you pushed it
          ports:
            - { name: http, containerPort: 8000 }
          env:
            - name: POOLSERVE_API_KEY
              valueFrom:
                secretKeyRef: { name: poolserve, key: api-key, optional: true }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { cpu: "2", memory: 2Gi }
          startupProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 1
            failureThreshold: 180
          readinessProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            timeoutSeconds: 5
          # A Service does not retry, so keep serving until every node has stopped sending requests here.
          lifecycle:
            preStop:
              sleep: { seconds: 10 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: { sizeLimit: 64Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: poolserve
spec:
  selector: { app.kubernetes.io/name: poolserve }
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: poolserve
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: poolserve }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: poolserve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: poolserve }
