"""A Faust app that counts orders, with streamrcf watching their amounts.

faust -A shop worker
"""

import os

import faust

import streamrcf

app = faust.App(os.environ.get("APP_ID", "shop"), broker=os.environ.get("BROKER", "kafka://localhost:9092"))
orders = app.topic(f"{app.conf.id}-orders", partitions=1, internal=True)
counts = app.Table("counts", default=int, partitions=1)

anomalies = streamrcf.attach(app)


@app.agent(orders)
async def count(stream):
    async for order in stream:
        counts[order["country"]] += 1
        await anomalies.send("order_amount", order["amount"], order["time"], labels={"country": order["country"]})


@app.agent(anomalies.alerts)
async def report_alerts(alerts):
    async for alert in alerts:
        print(f"{alert['status']} {alert['series']}: {alert['summary']}")


@app.agent(anomalies.pages)
async def report_pages(pages):
    async for page in pages:
        print(f"page {page['status']}: {page['summary']}")


@app.page("/counts")
async def show_counts(web, request):
    return web.json(dict(counts))


if __name__ == "__main__":
    app.main()
