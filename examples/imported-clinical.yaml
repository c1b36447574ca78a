# The formula is made up, to show the format.
# Data: METABRIC (Curtis 2012, Pereira 2016).
name: imported-clinical
method: imported-formula
intended_use: An illustration of a score with clinical variables; not for any patient
variables:
  tumor_size: {min: 1, max: 200}
  er_status: [Negative, Positive]
params:
  formula: |
    genes = mean(AURKA, CCNB1, CCNE1) - 0.3 * BCL2
    score = 0.5 * genes + 0.4 * log2(tumor_size) + 0.3 * `er_status=Negative`
  standardised: true
  score: risk score
  higher: a greater risk of death
  favourable: low
cohorts:
  reference:
    expression: ${CONCORD_DATA}/metabric_489/expression.parquet
    clinical: ${CONCORD_DATA}/metabric_489/clinical.csv
