"""A fraud score from a shop's secret payment and a bank's secret features for that account."""

import obliq
import torch
from torch import nn

torch.manual_seed(0)
# The bank's side. Made-up data: a payment is suspect if it is large for an account with disputes.
accounts = [f"acct-{number:06}" for number in range(100_000)]
features = torch.rand(len(accounts), 4)  # disputes, usual amount, age, countries


class FraudScore(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = obliq.KeyedEmbedding(accounts, features).requires_grad_(False)
        self.score = nn.Sequential(nn.Linear(4 + 2, 16), nn.ReLU(), nn.Linear(16, 1), nn.Sigmoid())

    def forward(self, account, payment):
        return self.score(torch.cat([self.features(account), payment], -1))


model = FraudScore()
history, payments = obliq.hash_keys(accounts[:2000]), torch.rand(2000, 2)  # amount, hour
was_fraud = (features[:2000, :1] + payments[:, :1] - features[:2000, 1:2] > 1).float()
optimiser = torch.optim.Adam(model.score.parameters(), 0.03)
for _ in range(100):
    optimiser.zero_grad()
    nn.functional.binary_cross_entropy(model(history, payments), was_fraud).backward()
    optimiser.step()
secure = obliq.wrap(model.eval(), (history[:3], payments[:3]), input_ranges={"payment": (0, 1)})

# The shop's side. The last account is unknown to the bank, and neither party finds that out.
asked = ["acct-031337", "acct-099999", "acct-from-elsewhere"]
query = obliq.hash_keys(asked), torch.tensor([[0.95, 0.1], [0.05, 0.5], [0.6, 0.9]])
private, plain = secure(*query), model(*query).detach()
for account, score, expected in zip(asked, private, plain, strict=True):
    print(f"{account}: private {score.item():.3f}, float {expected.item():.3f}")
print(secure.stats)
