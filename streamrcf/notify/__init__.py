"""Delivery of pages or alerts to Alertmanager, PagerDuty, Slack, Teams and webhooks.

One mechanism delivers both. In this package an event is a record of either topic, and an incident is all events with
the same `incident_key`: the alerts of one incident, or the records of one page.
"""
