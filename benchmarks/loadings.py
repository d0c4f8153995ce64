"""The 9-bus nets with more and with less load, each time on an unseen hour of random events.

python benchmarks/loadings.py
"""

from gridbench.audit.loadings import LOADINGS
from tests.measures import UNSEEN_SEED, at_loading

HOUR_S = 3600
HEADINGS = "Loading", "Hardened, wrong", "Guarded, wrong", "Proved right", "Plain, wrong", "Always normal", "Warned"


def print_row(title, summary):
    bare, guarded, plain = (summary["detectors"][name] for name in ("bare", "guarded", "plain"))
    wrong = (f"{scores['misclassification']:.2%}" for scores in (bare, guarded))
    others = guarded["proved_right"], plain["misclassification"], bare["misclassification_always_normal"]
    warned = [remark.split()[0] for remark in summary["remarks"] if "left the range" in remark]
    print(title, *wrong, *(f"{share:.1%}" for share in others), ", ".join(warned) or "none", sep=" | ", flush=True)


if __name__ == "__main__":
    print(*HEADINGS, sep=" | ")
    for number, loading in enumerate(LOADINGS):
        print_row(loading, at_loading(loading, HOUR_S, UNSEEN_SEED + number))
    print_row("A day in an hour, 0.74 to 1.2", at_loading(1.2, HOUR_S, daily={"length": HOUR_S}))
