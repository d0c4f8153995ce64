callable: reactive:distance_pu
channels: {q1: pu, q2: pu, q3: pu}
output: score
threshold: 0.05
