# The formula is made up, to show the format.
# Data: METABRIC (Curtis 2012, Pereira 2016).
name: imported-formula
method: imported-formula
intended_use: An illustration of importing a formula; not for any patient
params:
  formula: |
    growth = max(mean(AURKA, CCNB1, CCNE1, E2F2), -0.5)  # A floor.
    immune = 0.3 * `HLA-G` + 0.7 * STAT1
    score = clip(30 + 15 * (growth - 0.2 * immune - 0.3 * BCL2), 0, 100)
  standardised: true
  score: risk score
  higher: a greater risk of death
  favourable: low
cohorts:
  reference:
    expression: ${CONCORD_DATA}/metabric_489/expression.parquet
thresholds: {cuts: [25, 40], calls: [low, medium, high], scale: score}
