from chaos import Chaos


def test_one_fault_of_each_kind_loses_nothing_uncounted(influx):
    outcome = Chaos(influx, seed=1).play(18)
    assert outcome.wrong == []
    assert len(outcome.faults) == 18
    assert outcome.runs >= 4
    assert all(fates["stored once"] > 100 for fates in outcome.fates.values())
    for counted in ("message done", "message not_sent", "verdicts too old", "coil done", "coil reset"):
        assert outcome.actions[counted] > 0, counted
