"""Binary search in a shared sorted array: quantiles of two parties' salaries taken together.

The running total of both histograms is sorted, and neither party knows it. Each step of the search
reads one entry at a place that neither knows.
"""

import obliq
import torch

BINS = 2**17  # one for each dollar


def running_total(salaries):
    return torch.bincount(salaries.long().clamp(0, BINS - 1), minlength=BINS).cumsum(0)


class JointQuantiles(torch.nn.Module):
    def __init__(self, salaries):
        super().__init__()
        self.register_buffer("totals", running_total(salaries))

    def forward(self, totals, percent):
        joint = self.totals + totals
        goal = percent * joint[-1]
        place, step = torch.zeros_like(percent), BINS // 2
        while step:
            below = 100 * torch.gather(joint, 0, place + (step - 1)) < goal
            place, step = place + step * below, step // 2
        return place


torch.manual_seed(0)
model = JointQuantiles(torch.normal(62_000, 15_000, (5000,))).eval()
totals, percent = running_total(torch.normal(48_000, 9_000, (3000,))), torch.tensor([10, 50, 90])

secure = obliq.wrap(model, (totals, percent), input_ranges={"percent": (0, 100)})
private, plain = secure(totals, percent), model(totals, percent)
print(f"percentiles {percent.tolist()}: {private.tolist()}; in the clear {plain.tolist()}")
print(secure.stats)
