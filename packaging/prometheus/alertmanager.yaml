# Put the inner route into your own configuration, and name your own receivers.
route:
  receiver: ticket
  routes:
    - matchers: ['alertname =~ "Nodemend.*"']
      # Not by instance or subject, so that one fault on any number of nodes is one notification.
      group_by: [cluster, alertname, rule]
      # Longer than a scrape interval, so that nodes which broke together are reported together.
      group_wait: 90s
      group_interval: 15m
      routes:
        - matchers: ['severity = "critical"']
          receiver: pager

receivers:
  - name: pager
  - name: ticket
