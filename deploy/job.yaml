# Two nodes with two GPUs each run examples/train_pytorch.py. docs/deployment.md says what to fill in.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      subdomain: train # with the Service, this names the first pod train-0.train
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: train
          image: YOUR_REGISTRY/gpuloader:torch
          command:
            - torchrun
            - --nnodes=2 # as completions and parallelism
            - --nproc-per-node=gpu
            - --node-rank=$(NODE_RANK)
            - --master-addr=train-0.train
            - --master-port=29500
            - /opt/examples/train_pytorch.py
            - /data
            - --checkpoint=/work/checkpoint.pt
          env:
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            requests: {cpu: 8, memory: 16Gi}
            limits: {nvidia.com/gpu: 2}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: work, mountPath: /work}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: images, readOnly: true}}
        - {name: work, persistentVolumeClaim: {claimName: checkpoints}} # every rank reads it on resume
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory}} # for NCCL; gpuloader uses none
