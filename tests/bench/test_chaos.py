from chaos import Chaos


def test_one_fault_of_each_kind_loses_nothing_uncounted(influx):
    outcome = Chaos(influx, seed=1).play(14)
    assert outcome.wrong == [] and len(outcome.faults) == 14 and outcome.runs >= 4
    assert all(fates["stored once"] > 100 for fates in outcome.fates.values())
