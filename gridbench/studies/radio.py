"""Hamedani, Zhou, Bai and Liu (2019), second part: reservoirs as receivers on a MIMO-OFDM link."""

from gridbench.attack_injector.attacks.radio.receivers import RECEIVERS, bit_errors
from gridbench.core.progress import track
from gridbench.reports.findings import Findings
from gridbench.studies.study import StudySetup

SNRS_DB = (0, 5, 10, 15, 20, 25, 30)
AMPLIFIERS = {"nearly linear": 12, "distorting": 0}  # back-off in dB


def run(setup: StudySetup) -> Findings:
    snrs_db = setup.pick(SNRS_DB, (5, 25))
    frames = setup.pick(20, 2)
    findings = Findings(
        "Reservoirs as radio receivers",
        f"Bit error rates over {frames} synthetic frames of 40,960 bits at each point. The chapter gives no numbers "
        "and no parameters, so the link and the receivers are reconstructed, and not tuned. Guessing gives 0.5.",
    )
    cases = [(amplifier, name, snr_db) for amplifier in AMPLIFIERS for name in RECEIVERS for snr_db in snrs_db]
    rate = {
        (a, name, snr): bit_errors(name, snr, AMPLIFIERS[a], frames, setup.seed).mean()
        for a, name, snr in track(cases, "Receiving")
    }
    findings.data["ber"] = {
        a: {name: {snr: rate[a, name, snr] for snr in snrs_db} for name in RECEIVERS} for a in AMPLIFIERS
    }
    rows = [
        [f"{a}, {snr} dB", *(f"{rate[a, name, snr]:.4f}" for name in RECEIVERS)] for a in AMPLIFIERS for snr in snrs_db
    ]
    findings.table("Bit error rates", ["Amplifier and SNR", *RECEIVERS], rows)
    with findings.plot("Bit error rate", 2, sharey=True) as axes:
        for one, (amplifier, curves) in zip(axes, findings.data["ber"].items(), strict=True):
            for name, curve in curves.items():
                one.semilogy(snrs_db, list(curve.values()), "o-", label=name)
            one.set(title=f"{amplifier} amplifier", xlabel="SNR, dB")
    for claim, amplifier, snr_db, rival in (
        ("The window helps the ESN", "nearly linear", 25, "esn"),
        ("At low SNR the windowed ESN beats LMMSE", "nearly linear", 5, "lmmse"),
        ("At low SNR it beats the sphere decoder", "nearly linear", 5, "sphere"),
        ("Under distortion it beats LMMSE", "distorting", 25, "lmmse"),
        ("Under distortion it beats the sphere decoder", "distorting", 25, "sphere"),
    ):
        ours, theirs = rate[amplifier, "wesn", snr_db], rate[amplifier, rival, snr_db]
        findings.claim(claim, "yes", f"{ours:.3f} against {theirs:.3f} at {snr_db} dB", ours < theirs)
    return findings
