"""The join of the FABLE paper, after query 8 of TPC-H: a nation's share of a region's market.

A bank (the client) knows where its customers live. A payment company (the server) has their orders,
and a million line items. The bank learns the share for each year, and nothing about any order:

    SELECT year, SUM(CASE WHEN supplier = 'BRAZIL' THEN volume ELSE 0 END) / SUM(volume), COUNT(*)
    FROM customer JOIN orders USING (customer_key) JOIN lineitem USING (order_key)
    WHERE region = 'AMERICA' AND year IN (1995, 1996) GROUP BY year

Both joins need a distinct key on the server's side. So `orders` holds each customer's last order,
and `lineitem` has been summed by order.
"""

import obliq
import torch

CUSTOMERS, ORDERS, LINE_ITEMS = 4096, 150_000, 1_000_000
YEARS = [1995, 1996]
PER_CENT = 100


def sparse_keys(count):
    keys = torch.randint(2**31, (2 * count,)).unique()
    return keys[torch.randperm(len(keys))[:count]]


class MarketShare(torch.nn.Module):
    def __init__(self, customer_keys):
        super().__init__()
        order_keys = sparse_keys(LINE_ITEMS + ORDERS // 10)
        years = torch.randint(1992, 1999, (ORDERS,))
        # A tenth of these orders have no line items yet.
        self.orders = obliq.KeyedEmbedding(
            customer_keys, torch.stack([order_keys[-ORDERS:], years], 1)
        )
        volume = torch.randint(100, 30_000, (LINE_ITEMS,))
        from_brazil = volume * (torch.rand(LINE_ITEMS) < 0.2)
        self.lineitem = obliq.KeyedEmbedding(
            order_keys[:LINE_ITEMS], torch.stack([from_brazil, volume], 1)
        )

    def forward(self, customers):
        order_key, year = self.orders(customers).unbind(1)
        # Neither party knows these keys, nor which of them are found.
        volumes, found = self.lineitem(order_key, return_found=True)
        chosen = (year == torch.tensor(YEARS)[:, None]) & found
        brazil, total = torch.where(chosen[..., None], volumes, 0).sum(1).unbind(1)
        return PER_CENT * brazil / total, chosen.sum(1)


torch.manual_seed(0)
everyone = sparse_keys(ORDERS + ORDERS // 4)
model = MarketShare(everyone[:ORDERS]).eval()
example, in_america = everyone[torch.randperm(len(everyone))[: 2 * CUSTOMERS]].chunk(2)
secure = obliq.wrap(model, example, input_ranges={"customers": (0, 2**31 - 1)}, link="wan")

(shares, counts), (plain_shares, plain_counts) = secure(in_america), model(in_america)
print(secure.program.report())
for year, share, plain, count in zip(YEARS, shares, plain_shares, counts, strict=True):
    print(f"{year}: {share:.2f}% of {count} orders, and {plain:.2f}% in the clear")
private, plain = torch.cat([shares, counts]), torch.cat([plain_shares, plain_counts])
print(f"largest error: {(private - plain).abs().max()}")
print(secure.stats)
