# Grades one run's trials in four shards. Set the image, the store, the run and the grader, then:
#   kubectl -n evals apply -f helm/examples/regrade-job.yaml
#   kubectl -n evals logs --selector job-name=regrade --tail=-1
apiVersion: v1
kind: ConfigMap
metadata:
  name: regrade
data:
  grader.py: |
    def ran_the_tests(trial):
        return any("pytest" in call.arguments for turn in trial.turns for call in turn.tool_calls)
---
apiVersion: batch/v1
kind: Job
metadata:
  name: regrade
spec:
  completionMode: Indexed
  # Also the number after the slash in --shard.
  completions: 4
  parallelism: 4
  backoffLimitPerIndex: 2
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      # 2 is a wrong argument. 3 is a finished shard in which some trial was incomplete, and so got
      # no score. Another try changes neither.
      - action: FailIndex
        onExitCodes: {operator: In, values: [2, 3]}
  template:
    spec:
      # The chart's reader account, whose policy may add grades.
      serviceAccountName: uncut-reader
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: uncut
          # For a grader with dependencies, build an image from this one.
          image: uncut:0.1.0
          args:
            - grade
            - /etc/grader/grader.py:ran_the_tests
            - --run=my-run
            - --shard=$(JOB_COMPLETION_INDEX)/4
            - --jobs=4
          env:
            - {name: UNCUT_STORE, value: "s3://my-bucket/uncut"}
            - {name: UNCUT_DATA_DIR, value: /var/lib/uncut}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: grader, mountPath: /etc/grader, readOnly: true}
            - {name: data, mountPath: /var/lib/uncut}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: grader, configMap: {name: regrade}}
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
