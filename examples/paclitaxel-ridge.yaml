# Data: NCI CellMiner (Reinhold 2012); Hatzis 2011 (GSE25055).
name: paclitaxel-ridge
method: ridge
intended_use: Response to neoadjuvant paclitaxel in breast cancer, HG-U133A
cohorts:
  training:
    expression: ${CONCORD_DATA}/nci60_u133a/expression.parquet
    clinical: ${CONCORD_DATA}/nci60_u133a/activity.csv
    outcome: {activity: Paclitaxel, sensitive: high}
  tuning:
    expression: ${CONCORD_DATA}/breast_hatzis_discovery/expression.parquet
    clinical: ${CONCORD_DATA}/breast_hatzis_discovery/clinical.csv
    outcome: {response: pcr}
    # Only `concord crossvalidate` uses these, for its clinical baseline.
    covariates: [er, grade, t_stage, age]
