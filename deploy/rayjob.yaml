# A sweep on KubeRay. Push the image where the cluster can pull it, and make the claim first.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: peergrid-sweep
spec:
  entrypoint: peergrid sweep demo --vary grid.policy=local,sender,late --seeds 8 --out /results/sweep
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          securityContext:
            fsGroup: 1000
          containers:
            - name: head
              image: peergrid
              resources:
                limits: { cpu: "2", memory: 4Gi }
              volumeMounts:
                - { name: results, mountPath: /results }
          volumes:
            - name: results
              persistentVolumeClaim: { claimName: peergrid-results }
    workerGroupSpecs:
      - groupName: workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: peergrid
                resources:
                  limits: { cpu: "4", memory: 8Gi }
