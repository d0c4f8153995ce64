"""The names of the columns of MATPOWER's matrices, by which a case file's code picks them."""

COLUMNS = {
    "bus": "BUS_I BUS_TYPE PD QD GS BS BUS_AREA VM VA BASE_KV ZONE VMAX VMIN LAM_P LAM_Q MU_VMAX MU_VMIN",
    "gen": "GEN_BUS PG QG QMAX QMIN VG MBASE GEN_STATUS PMAX PMIN PC1 PC2 QC1MIN QC1MAX QC2MIN QC2MAX RAMP_AGC "
    "RAMP_10 RAMP_30 RAMP_Q APF MU_PMAX MU_PMIN MU_QMAX MU_QMIN",
    "branch": "F_BUS T_BUS BR_R BR_X BR_B RATE_A RATE_B RATE_C TAP SHIFT BR_STATUS ANGMIN ANGMAX PF QF PT QT MU_SF "
    "MU_ST MU_ANGMIN MU_ANGMAX",
    "dcline": "F_BUS T_BUS BR_STATUS PF PT QF QT VF VT PMIN PMAX QMINF QMAXF QMINT QMAXT LOSS0 LOSS1",
}
_COSTS = {"PW_LINEAR": 1, "POLYNOMIAL": 2, "MODEL": 1, "STARTUP": 2, "SHUTDOWN": 3, "NCOST": 4, "COST": 5}
_BUS_TYPES = {"PQ": 1, "PV": 2, "REF": 3, "NONE": 4}


def _numbered(table: str) -> dict[str, int]:
    return {name: number for number, name in enumerate(COLUMNS[table].split(), start=1)}


# What `define_constants` defines.
CONSTANTS = _BUS_TYPES | _numbered("bus") | _numbered("gen") | _numbered("branch") | _COSTS

# What each of these functions returns. Two return columns in another order than that of their matrix.
INDEX_FUNCTIONS = {
    "idx_bus": [*_BUS_TYPES.values(), *range(1, 18)],
    "idx_gen": [*range(1, 11), *range(22, 26), *range(11, 22)],
    "idx_brch": [*range(1, 12), *range(14, 20), 12, 13, 20, 21],
    "idx_cost": list(_COSTS.values()),
}
