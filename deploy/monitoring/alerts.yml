# Prometheus alert rules. docs/guides/monitoring.md says what each means and what to do.
# Each cloud of a group reports the whole fleet, so the fleet's rules take the max over instances.
groups:
  - name: podcourier-fleet
    rules:
      - alert: PodcourierNodeOffline
        expr: max by (node) (podcourier_node_state{state="offline"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has been offline for 10 minutes. What it reported is stale."
      - alert: PodcourierManyNodesOffline
        expr: >
          max(podcourier_nodes{state="offline"}) >= 3
          and max(podcourier_nodes{state="offline"}) > 0.25 * max(sum without (state) (podcourier_nodes{state!="unseen"}))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes are offline, over a quarter of the fleet. Check the broker and its certificate."
      - alert: PodcourierNodeConflict
        expr: max by (node) (podcourier_node_state{state="conflict"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Two machines report as {{ $labels.node }}. Give each its own --node."
      - alert: PodcourierSourceFailing
        expr: >
          max by (node) (podcourier_node_source_failing) == 1
          and on (node) podcourier_node_state{state="online"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} cannot read a source of pods. Its page in the dashboard says why."
      - alert: PodcourierNodeFailing
        expr: max by (node, health) (podcourier_node_health{health=~"stuck|disk-failing"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is {{ $labels.health }}. `podcourier get nodes` says why."
      - alert: PodcourierWorkloadAbsent
        expr: >
          max by (node) (podcourier_node_health{health="degraded"}) == 1
          unless on (node) podcourier_node_pods_not_ready > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} lacks pods that it should have. See `podcourier get workloads --not-ready`."
      - alert: PodcourierPodsNotReady
        expr: >  # The pods of an ignored workload leave their node healthy.
          max by (node) (podcourier_node_pods_not_ready) > 0
          unless on (node) podcourier_node_health{health="healthy"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has had pods that are not ready for 15 minutes; now {{ $value }}."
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
          summary: No podcourier cloud is being scraped, so no other alert of the fleet can fire.
      - alert: PodcourierStoreUnreadable
        expr: podcourier_store_readable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its database."
      - alert: PodcourierPartFailing
        expr: podcourier_part_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.part }} of {{ $labels.instance }} is failing. Its log and the dashboard say why."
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
