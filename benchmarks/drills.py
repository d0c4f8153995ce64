"""How much harm attacks of equal size do.

python benchmarks/drills.py
"""

import tempfile

from tests.measures import ATTACKS, harm

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("detector norm budget", *ATTACKS)
        for against in ("plain", "fault"):
            for norm, budgets in (("l2", (0.1, 0.3, 0.6)), ("linf", (0.05, 0.15))):
                for budget in budgets:
                    print(
                        against,
                        norm,
                        budget,
                        *(f"{harm(a, budget, norm, against, scratch):.1%}" for a in ATTACKS),
                        flush=True,
                    )
