"""The group stage: scores and alerts in, one page for each outage out, with no I/O and no clock.

On every partition, `extraction` reduces scores and alerts to `evidence`. One `grouper` receives all of it:

    buffer      orders the evidence by event time and divides it into windows
    census      counts the series of each service and host, and finds those that have gone silent
    pool        holds and weighs the signals that are in no page yet
    clustering  joins related signals, by the `identity` that their labels give them
    threshold   the pooled score that is rare for this fleet
    open_pages  adds clusters to pages, and resolves pages
    ranking, page_output, summaries    order the suspects, and build the records

`state` declares everything that the grouper stores, and `decisions` records why an incident did or did not page.
"""
