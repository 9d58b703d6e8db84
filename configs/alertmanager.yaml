# Routes what streamrcf notify sends: pages and high alerts to the pager, other alerts to chat.
route:
  receiver: chat
  routes:
    # A page is already one outage, so it is neither grouped nor delayed.
    - matchers: ['alertname="StreamrcfAnomaly"', 'page!=""', 'incident=""']
      receiver: pager
      group_by: [app_id, page, severity]
      group_wait: 0s
    # For a receiver with deliver = "alerts".
    - matchers: ['alertname="StreamrcfAnomaly"']
      # A thousand hosts with one fault make one notification.
      group_by: [app_id, metric]
      # An incident that ends within this time is never sent.
      group_wait: 10s
      routes:
        - matchers: ['severity="critical"']
          receiver: pager

receivers:
  - name: chat  # add your slack_configs
  - name: pager  # add your pagerduty_configs
