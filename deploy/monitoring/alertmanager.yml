# An Alertmanager configuration for alerts.yml, and for `cloud --notify alertmanager+http://…`.
# Give the receiver your own settings, or copy the route and the inhibit_rules into the file that you have.
route:
  receiver: operators
  # Not by node: when a region loses its uplink, its sites then come in one message.
  group_by: [alertname]

receivers:
  - name: operators

inhibit_rules:
  # Nothing is known of a site that is offline, so its other alerts wait until it is back.
  - source_matchers: [alertname = PodcourierNodeOffline]
    target_matchers: ['alertname =~ "Podcourier.+"', alertname != PodcourierNodeOffline]
    equal: [node]

  # Nothing is known of any site while the cloud cannot hear it. A failing feed or receiver inhibits nothing.
  - source_matchers: ['alertname =~ "PodcourierBrokerUnreachable|PodcourierCloudAbsent"']
    target_matchers: ['alertname =~ "Podcourier(Node|ManyNodes|Workload|CrashLoop|History|Clock).*"']
