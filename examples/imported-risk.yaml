# The coefficients and the example samples are made up, to show the format.
# Data: METABRIC (Curtis 2012, Pereira 2016).
name: imported-risk
method: imported-linear
intended_use: An illustration of importing a Cox model; not for any patient
params:
  coefficients: imported-risk-coefficients.csv
  examples: imported-risk-examples.csv
  link: exponential
  standardised: true
  score: hazard ratio against the reference's average patient
  higher: a greater risk of death
  favourable: low
cohorts:
  reference:
    expression: ${CONCORD_DATA}/metabric_489/expression.parquet
thresholds: {cuts: [1], calls: [low, high], scale: score}
