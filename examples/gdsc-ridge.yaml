# For `concord screen`, which puts each drug of the table in turn where Trametinib stands.
# Data: GDSC2 (Iorio 2016).
name: gdsc-ridge
method: ridge
intended_use: Sensitivity of cell lines to trametinib
cohorts:
  training:
    expression: ${CONCORD_DATA}/gdsc/expression.parquet
    clinical: ${CONCORD_DATA}/gdsc/activity.csv
    outcome: {activity: Trametinib, sensitive: low}
