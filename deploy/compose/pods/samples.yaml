# Made-up pods for the Compose stack's sample site. Edit and save: the change shows within a second or two.
apiVersion: v1
kind: Pod
metadata: {name: till, namespace: samples, labels: {app: till}}
spec:
  containers: [{name: till, image: "example/till:2.4.0"}]
status:
  phase: Running
  podIP: 10.42.0.11
  conditions: [{type: Ready, status: "True"}]
  containerStatuses:
    - name: till
      image: example/till:2.4.0
      ready: true
      restartCount: 0
      state: {running: {startedAt: "2026-01-05T06:00:00Z"}}
---
apiVersion: v1
kind: Pod
metadata: {name: label-printer, namespace: samples, labels: {app: label-printer}}
spec:
  containers: [{name: printer, image: "example/label-printer:1.9.2"}]
status:
  phase: Running
  podIP: 10.42.0.12
  conditions: [{type: Ready, status: "False", reason: ContainersNotReady}]
  containerStatuses:
    - name: printer
      image: example/label-printer:1.9.2
      ready: false
      restartCount: 7
      state: {waiting: {reason: CrashLoopBackOff, message: back-off 5m0s restarting failed container}}
      lastState: {terminated: {reason: Error, exitCode: 1, message: no printer at /dev/usb/lp0}}
---
apiVersion: v1
kind: Pod
metadata: {name: price-import, namespace: samples, labels: {app: price-import}}
spec:
  restartPolicy: Never
  containers: [{name: import, image: "example/price-import:3.0.1"}]
status:
  phase: Succeeded
  conditions: [{type: Ready, status: "False", reason: PodCompleted}]
  containerStatuses:
    - name: import
      image: example/price-import:3.0.1
      ready: false
      restartCount: 0
      state: {terminated: {reason: Completed, exitCode: 0}}
