# Prometheus alert rules. docs/guides/monitoring.md says how to use them, and alertmanager.yml routes them.
# Each cloud of a group reports the whole fleet, so the fleet's rules take the max over instances.
groups:
  # These have no `for`: an incident has already lasted for the cloud's --alert-after.
  - name: podcourier-incidents
    rules:
      # While no cloud can read the store, this keeps its last values, so that no alert resolves.
      - record: podcourier:alerting_incidents
        expr: >
          max by (kind, node, part) (podcourier_alerting_incidents)
          or podcourier:alerting_incidents unless on () podcourier_incidents
      - alert: PodcourierBrokerUnreachable
        expr: >  # It starts when no cloud of a group has the broker, and lasts as long as its incident.
          podcourier:alerting_incidents{part="broker"}
          and on () (max(podcourier_part_up{part="broker"}) == 0 or ALERTS{alertname="PodcourierBrokerUnreachable"})
        labels: {severity: critical}
        annotations:
          summary: The cloud cannot use the broker, so it hears no site. Check the broker and its certificate.
      - alert: PodcourierCloudFailing
        expr: >
          podcourier:alerting_incidents{kind="cloud", part!~"(broker|cloud|CA) certificate"}
          unless on (part) ALERTS{alertname="PodcourierBrokerUnreachable"}
        labels: {severity: critical}
        annotations:
          summary: "The cloud's {{ $labels.part }} is failing. `podcourier get incidents` says why."
      - alert: PodcourierCertificateEnding
        expr: podcourier:alerting_incidents{kind="cloud", part=~"(broker|cloud|CA) certificate"}
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.part }} ends within 30 days. `podcourier get incidents` says how to renew it."
      - alert: PodcourierNodeOffline
        expr: podcourier:alerting_incidents{kind="node-offline"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is offline. What it reported is stale."
      - alert: PodcourierManyNodesOffline
        expr: >
          count(podcourier:alerting_incidents{kind="node-offline"}) >= 3
          and count(podcourier:alerting_incidents{kind="node-offline"})
            > 0.25 * sum(max by (state) (last_over_time(podcourier_nodes{state!="unseen"}[1d])))
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes are offline, over a quarter of the fleet. Look for a cause that they share."
      - alert: PodcourierNodeFailing
        expr: podcourier:alerting_incidents{kind="node-failing"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} reports, but is failing. `podcourier get incidents --node {{ $labels.node }}` says why."
      - alert: PodcourierWorkloadDown
        expr: podcourier:alerting_incidents{kind="workload-down"}
        labels: {severity: warning}
        annotations:
          summary: "Workloads down at {{ $labels.node }}: {{ $value }}. See `podcourier get incidents --node {{ $labels.node }}`."
      - alert: PodcourierWorkloadMissing
        expr: podcourier:alerting_incidents{kind="workload-missing"}
        labels: {severity: warning}
        annotations:
          summary: "Workloads missing at {{ $labels.node }}: {{ $value }}. See `podcourier get incidents --node {{ $labels.node }}`."
      - alert: PodcourierCrashLoop
        expr: podcourier:alerting_incidents{kind="crash-loop"}
        labels: {severity: warning}
        annotations:
          summary: "Workloads that keep crashing at {{ $labels.node }}: {{ $value }}. See `podcourier get crashes --node {{ $labels.node }}`."

  - name: podcourier-fleet
    rules:
      - alert: PodcourierHistoryDropped
        expr: max by (node) (increase(podcourier_node_history_dropped_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} lost part of its history. Raise its --outbox-limit, or the cloud's --history-budget."
      - alert: PodcourierClockSkew
        expr: max by (node) (abs(podcourier_node_clock_skew_seconds)) > 300
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The clock of {{ $labels.node }} is off by {{ $value | humanizeDuration }}. Check its NTP."

  - name: podcourier-cloud
    rules:
      - alert: PodcourierCloudAbsent
        expr: absent(podcourier_store_readable)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No podcourier cloud is being scraped, so no other alert of the fleet can start or end.
      - alert: PodcourierStoreUnreadable
        expr: podcourier_store_readable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its database."
      - alert: PodcourierPartFailing
        expr: >  # While one of these two parts fails, no incident opens.
          podcourier_part_up{part=~"store|incidents"} == 0
          unless on (job, instance) podcourier_store_readable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The part `{{ $labels.part }}` of {{ $labels.instance }} is failing, so no incident opens. Its log says why."
      - alert: PodcourierNotificationsLost
        expr: increase(podcourier_receiver_given_up_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The receiver {{ $labels.receiver }} refused notifications, or took none for three days. The cloud's log says why."
      - alert: PodcourierIngestBehind
        expr: rate(podcourier_shed_reports_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} discards reports, which agents send again. Its log names their sites."
      - alert: PodcourierRejects
        expr: increase(podcourier_rejects_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} refused messages or records. The `rejects` table has the causes."
      - alert: PodcourierForwardingErrors
        expr: rate(podcourier_forward_errors_total[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Requests from {{ $labels.instance }} to the API server keep failing. Its log has the causes."

  # For a Prometheus at a site, which scrapes `edge --http`.
  - name: podcourier-edge
    rules:
      - alert: PodcourierEdgeCutOff
        expr: podcourier_edge_link{state="online"} == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not reached the cloud for 30 minutes. Run `podcourier doctor` there."
      - alert: PodcourierEdgeDiskFailing
        expr: podcourier_edge_disk_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state folder. Check the disk's space."
