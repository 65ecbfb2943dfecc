# RBAC cannot say "only labelled Nodes" or "only mirror pods", so admission does. Needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podcourier-cloud
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, nodes/status]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
  matchConditions:
    - name: is-the-forwarder
      expression: request.userInfo.username == 'system:serviceaccount:podcourier-system:podcourier-cloud'
  variables:
    - name: metadata
      expression: "(oldObject == null ? object : oldObject).metadata"
  validations:
    - expression: >-
        request.resource.resource != 'nodes'
        || variables.metadata.?labels[?'podcourier/edge'].orValue('') == 'true'
      message: podcourier may write only to Nodes labelled podcourier/edge=true
    # No kubelet starts a pod that has this annotation, and the API server lets it use no secret.
    - expression: >-
        request.resource.resource != 'pods'
        || variables.metadata.?annotations[?'kubernetes.io/config.mirror'].orValue('').startsWith('podcourier:')
      message: podcourier may create only mirror pods
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podcourier-cloud
spec:
  policyName: podcourier-cloud
  validationActions: [Deny]
